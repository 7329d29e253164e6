"""Promise 8: names are literal."""

import glob

from keelfs.testing.trial import Trial, needs

# Some pairs would become one name if they were decoded, cut, folded or taken as a pattern.
_AWKWARD = [
    "a b",
    "a+b",
    "a%20b",
    "a_b",
    "a?b=1&c#d",
    "[ab]*",
    "<'\">;:@\\",
    " ~edge. ",
    "tab\tline\n",
    "naïve-模型-🦉",
]


def _storable(trial: Trial) -> list[str]:
    return [name for name in _AWKWARD if not set(name) & set(trial.sandbox.forbidden)]


class Names:
    def test_awkward_names_are_read_literally(self, trial: Trial) -> None:
        files = {name: name.encode() for name in _storable(trial)}
        urls = trial.fill(files)
        assert trial.fs.read_many(urls) == list(files.values())
        found = [(info.name, info.size) for info in trial.other.stat_many(urls)]
        assert found == [(name, len(data)) for name, data in files.items()]
        if trial.capabilities.listable:
            assert trial.fs.listdir(trial.url) == sorted(files)
            for url, name in zip(urls, files, strict=True):
                assert trial.fs.glob(trial / (glob.escape(name) + "*")) == [url]

    @needs(writable=True, listable=True)
    def test_awkward_names_are_moved_and_deleted_literally(self, trial: Trial) -> None:
        directory = "".join(_storable(trial))
        files = {name: name.encode() for name in _storable(trial)[-5:]}
        trial.fs.write_many({trial / f"{directory}/{name}": data for name, data in files.items()})
        trial.fs.rename(trial / directory, trial / f"{directory}2")
        assert trial.tree() == {f"{directory}2/{name}": data for name, data in files.items()}
        trial.fs.rmtree(trial / f"{directory}2")
        assert not trial.other.exists(trial / f"{directory}2")

    @needs(writable=True, listable=True)
    def test_a_name_that_looks_like_a_pattern_deletes_only_itself(self, trial: Trial) -> None:
        wildcards = [name for name in "*?%_" if name not in trial.sandbox.forbidden]
        trial.fill({f"{name}/{name}": b"" for name in [*wildcards, "a"]})
        for name in wildcards:
            trial.fs.rmtree(trial / name)
        assert trial.tree() == {"a/a": b""}
