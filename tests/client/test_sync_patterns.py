"""However a pattern is spelled, it means what people mean, or nothing happens."""

import os
import pathlib

import pytest

import keelfs
from tests.client.test_sync import contents, fill

SOURCE = {"a.json": b"new", "d/b.json": b"new", "d/c.bin": b"new", "logs/new.log": b"new"}
TARGET = {"extra": b"old", "logs/old.log": b"old", "logs/day/older.log": b"old"}


@pytest.fixture
def sync(tmp_path, memory_place, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(tmp_path / "src", SOURCE)
    fill(target := memory_place / "dst", TARGET)
    os.symlink("src", "alias")
    places = {"HERE": tmp_path, "BASE": tmp_path.name, "AWAY": memory_place.url[9:]}

    def sync(**patterns):
        for option, pattern in patterns.items():
            for name, place in places.items() if isinstance(pattern, str) else ():
                patterns[option] = patterns[option].replace(name, str(place))
        keelfs.sync("src", target, delete=True, **patterns)
        return contents(target)

    sync.target = target
    return sync


@pytest.mark.parametrize(
    "pattern",
    [
        *("logs", "logs/", "logs//", "logs/.", "logs/*", "logs//*", "logs/**", "logs/***"),
        *("./logs", "./logs/*", ".//logs/./*", "/logs", "/logs/", "//logs/**/*", "logs/**/*.log"),
        *("**/logs", "**/logs/**", "/**/logs/*", "**/*.log", "*.log", "./*.log", "l[^a]gs"),
        *("HERE/src/logs", "HERE//src/./logs/*", "file://HERE/src/logs", "HERE/alias/logs/"),
        *("~/src/logs", "../BASE/src/logs", "memory://AWAY/dst/logs/*", "ram://AWAY/dst/logs"),
        pathlib.Path("logs"),
    ],
)
def test_a_spelling_that_protects(sync, pattern):
    kept = {name: data for name, data in TARGET.items() if name.startswith("logs")}
    copied = {name: data for name, data in SOURCE.items() if not name.startswith("logs")}
    assert sync(exclude=pattern) == kept | copied


@pytest.mark.parametrize("option", ["include", "exclude"])
@pytest.mark.parametrize(
    "pattern",
    [
        *("", " ", ".", "./", "/", "HERE/src", "../logs", "d/../logs", "memory://other/logs"),
        *("logs\\*", ".\\logs", " logs", "logs ", "logs\r", "logs /*", "'logs/*'", "- logs"),
        *("logs,tmp", "{logs,tmp}", "*.{log,tmp}", "logs|tmp", "logs;tmp", "logs\ntmp"),
        *("logs tmp", "*.log *.tmp", "logs/* tmp/*", "log{r..t}", "log[z-a]", "log[[:alpha:]]"),
        *("^logs", "logs$", "logs/.+", "!logs", "$HOME/src/logs", "${PWD}/logs"),
        *("src/logs", "./src/logs/*", "/dst/logs", "AWAY/dst/logs", "**/src/logs", "*/logs/*"),
        "HERE/s*/logs",
    ],
)
def test_a_spelling_that_is_refused(sync, option, pattern):
    with pytest.raises(ValueError, match=r"Cannot use the pattern|not expanded"):
        sync(**{option: pattern})
    assert contents(sync.target) == TARGET


@pytest.mark.parametrize(
    ("exclude", "include"),
    [("*", "*.json"), ("**", "a.json"), ("*.*", "*.json"), ("./*", "d"), ("d", "d/*.json")],
)
def test_including_what_is_all_excluded_is_refused(sync, exclude, include):
    with pytest.raises(ValueError, match="excluding wins"):
        sync(exclude=exclude, include=include)
    assert contents(sync.target) == TARGET


@pytest.mark.parametrize(
    ("patterns", "copied"),
    [
        ({"include": "**/*.json"}, ["a.json", "d/b.json"]),
        ({"include": "*.json", "exclude": "*/*"}, ["a.json"]),
        ({"include": "*.json", "exclude": "?/b.*"}, ["a.json"]),
        ({"include": "b.json", "exclude": "/b.json"}, ["d/b.json"]),
        ({"include": ["/b.json", "d/**/c.bin", "no such file", "src/nothing"]}, ["d/c.bin"]),
        ({"include": (name for name in ["a.json", "c.bin"])}, ["a.json", "d/c.bin"]),
    ],
)
def test_a_pattern_takes_no_more_than_it_says(sync, patterns, copied):
    assert sync(**patterns) == TARGET | dict.fromkeys(copied, b"new")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        *[(name, name) for name in ("run[1]", "my logs", "~$a.doc", "{{x}}", "src/logs", "a[b")],
        *(("a,b", "a[,]b"), ("a\\b", "a[\\]b"), ("end ", "end[ ]"), ("!a", "[\\!]a")),
    ],
)
def test_an_odd_name_can_be_protected(sync, name, pattern):
    fill(sync.target, {name: b"old"})
    assert sync(exclude=pattern) == SOURCE | {name: b"old"}
