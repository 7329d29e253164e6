"""A state machine that holds a backend to a dictionary, with a second writer and a moving clock."""

import itertools
from collections import defaultdict

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import keelfs
from tests.support.fault_fixtures import content

STAT_TTL = 5
# "d." and "d0" sort on either side of "d/", and "d" starts them all.
DIRECTORIES = ["d", "d/é [x]", "d+%41"]
TOP_FILES = ["d.", "d0 #?*"]
FILES = [*TOP_FILES, "d/.hidden", "d/é [x]/<a&b>", "d+%41/.hidden", "d+%41/'\"\\😀"]

folders = st.sampled_from(DIRECTORIES)
names = st.sampled_from(FILES)
# Few sizes and seeds, so that a file often changes without changing size, or changes back.
contents = st.builds(content, st.sampled_from([0, 1, 10, 10, 300_000]), st.integers(0, 1))
bounds = st.sampled_from([0, 1, 9, 10, -1, -11, 262_144, 299_999, 400_000])
spans = st.lists(st.tuples(bounds, bounds | st.none()), min_size=1, max_size=3)
writers = st.sampled_from(["own", "own", "other"])

_runs = itertools.count()


def above(name):
    parts = name.split("/")
    return {"/".join(parts[:depth]) for depth in range(1, len(parts))}


def inside(directory, paths):
    return [path for path in paths if path.startswith(directory + "/")]


class Model(RuleBasedStateMachine):
    def __init__(self, place, cache):
        super().__init__()
        self.root = place / f"run-{next(_runs)}"
        self.now = 0.0
        self.client = keelfs.Client(**place.settings, cache=cache, clock=lambda: self.now)
        self.writers = {"own": self.client, "other": place.client}
        self.cached = cache
        self.server = place.server
        self.flat = place.client.backend(self.root).capabilities.flat
        self.files = {}
        self.made = set()  # the directories that exist even when they are empty
        self.changes = defaultdict(int)
        self.stale = defaultdict(list)  # sizes that `stat` may still give, and until when
        self.handles = []
        self.unfinished = []
        place.client.makedirs(self.root)

    def teardown(self):
        for handle, *_ in self.handles:
            handle.close()
        for file, *_ in self.unfinished:
            file.abort()

    def url(self, name):
        return f"{self.root}/{name}"

    @property
    def directories(self):
        return self.made.union(*map(above, [*self.files, *self.made]))

    def note(self, who, name, data):
        """Record that a file now holds `data`, or is gone if that is None."""
        if who == "own":
            self.stale.pop(name, None)
        elif name in self.files and self.cached:
            self.stale[name].append((len(self.files[name]), self.now + STAT_TTL))
        self.changes[name] += 1
        if data is None:
            self.files.pop(name, None)
        else:
            self.files[name] = data
            self.made |= set() if self.flat else above(name)

    def note_no_tree(self, who, directory):
        for name in inside(directory, self.files):
            self.note(who, name, None)
        self.made -= {directory, *inside(directory, self.made)}

    def outcome(self, error, call):
        """Run a call that must raise `error`, or succeed if that is falsy; tell if it succeeded."""
        if error:
            with pytest.raises(error):
                call()
        else:
            call()
        return not error

    def unless_there(self, name):
        return name not in self.files and FileNotFoundError

    # Changing.

    @initialize(first=st.dictionaries(names, contents, min_size=2))
    def fill(self, first):
        for name, data in first.items():
            self.write("own", name, data, True)

    @rule(who=writers, name=names, data=contents, overwrite=st.booleans())
    def write(self, who, name, data, overwrite):
        if self.outcome(
            name in self.files and not overwrite and FileExistsError,
            lambda: self.writers[who].write_bytes(self.url(name), data, overwrite=overwrite),
        ):
            self.note(who, name, data)

    @rule(who=writers, name=names, data=contents)
    def append(self, who, name, data):
        with self.writers[who].open(self.url(name), "ab") as file:
            file.write(data)
        self.note(who, name, self.files.get(name, b"") + data)

    @precondition(lambda self: self.handles)
    @rule(pick=st.integers(0, 9), data=contents)
    def write_at_a_handles_version(self, pick, data):
        handle, name, old, changes = self.handles[pick % len(self.handles)]
        try:
            self.client.write_bytes(self.url(name), data, if_version=handle.info.version)
        except keelfs.FileChangedError:
            assert self.changes[name] > changes
        else:
            assert self.files.get(name) == old
            self.note("own", name, data)

    @rule(name=st.sampled_from(TOP_FILES), data=contents)
    def start_writing(self, name, data):
        file = self.client.open(self.url(name), "wb")
        file.write(data)
        self.unfinished.append((file, name, data))

    @precondition(lambda self: self.unfinished)
    @rule(publish=st.booleans())
    def finish_writing(self, publish):
        file, name, data = self.unfinished.pop(0)
        if publish:
            file.close()
            self.note("own", name, data)
        else:
            file.abort()

    @rule(who=writers, name=names)
    def remove(self, who, name):
        if self.outcome(self.unless_there(name), lambda: self.writers[who].remove(self.url(name))):
            self.note(who, name, None)

    @rule(who=writers, source=names, to=names, overwrite=st.booleans(), move=st.booleans())
    def copy_or_move(self, who, source, to, overwrite, move):
        method = self.writers[who].rename if move else self.writers[who].copy
        error = self.unless_there(source)
        error = error or (to in self.files and not overwrite and FileExistsError)
        error = error or (source == to and not move and OSError)
        done = self.outcome(
            error, lambda: method(self.url(source), self.url(to), overwrite=overwrite)
        )
        if done and source != to:
            self.note(who, to, self.files[source])
            if move:
                self.note(who, source, None)

    @rule(directory=folders)
    def makedirs(self, directory):
        self.client.makedirs(self.url(directory))
        if directory not in self.directories:
            self.made |= {directory} if self.flat else {directory, *above(directory)}

    @rule(directory=folders)
    def rmdir(self, directory):
        error = directory not in self.directories and FileNotFoundError
        error = error or (inside(directory, [*self.files, *self.made]) and OSError)
        if self.outcome(error, lambda: self.client.rmdir(self.url(directory))):
            self.made.remove(directory)

    @rule(who=writers, directory=folders)
    def rmtree(self, who, directory):
        error = directory not in self.directories and FileNotFoundError
        if self.outcome(error, lambda: self.writers[who].rmtree(self.url(directory))):
            self.note_no_tree(who, directory)

    @rule(who=writers, pair=st.permutations(["d", "d+%41"]), move=st.booleans())
    def mirror_or_move_directory(self, who, pair, move):
        source, target = pair
        client, urls = self.writers[who], (self.url(source), self.url(target))
        error = source not in self.directories and FileNotFoundError
        if move:
            error = error or (target in self.directories and FileExistsError)
            done = self.outcome(error, lambda: client.rename(*urls))
        else:
            done = self.outcome(error, lambda: client.sync(*urls, delete=True))
        if not done:
            return
        wanted = {
            target + name[len(source) :]: self.files[name] for name in inside(source, self.files)
        }
        for name in {*wanted, *inside(target, self.files)}:
            if wanted.get(name) != self.files.get(name):
                self.note(who, name, wanted.get(name))
        expected = {target + name[len(source) :] for name in inside(source, self.directories)}
        if move:
            self.note_no_tree(who, source)
        # Which of them have a marker of their own is the backend's business: give them all one.
        found = (
            client.find(urls[1], directories=True) if inside(target, [*wanted, *expected]) else []
        )
        assert {info.url for info in found if info.is_dir} == set(map(self.url, expected))
        self.made = (self.made - set(inside(target, self.made))) | expected | {target}
        for name in [*expected, target] if self.flat else []:
            bucket, _, key = self.url(name).removeprefix("s3://").partition("/")
            self.server._admin.put_object(Bucket=bucket, Key=key + "/")

    # Looking.

    @rule(seconds=st.sampled_from([1, 4, STAT_TTL, 1000]))
    def wait(self, seconds):
        self.now += seconds

    @rule(name=names, wanted=spans)
    def read(self, name, wanted):
        url = self.url(name)
        if self.outcome(self.unless_there(name), lambda: self.client.read_bytes(url, *wanted[0])):
            data = self.files[name]
            assert self.client.read_ranges(url, wanted) == [data[a:b] for a, b in wanted]
            assert self.client.read_bytes(url) == data
        self.stale.pop(name, None)

    @rule(name=names)
    def open(self, name):
        if name in self.files:
            handle = self.client.open(self.url(name), "rb")
            self.handles.append((handle, name, self.files[name], self.changes[name]))

    @precondition(lambda self: self.handles)
    @rule(pick=st.integers(0, 9), wanted=spans)
    def read_from_a_handle(self, pick, wanted):
        handle, name, data, changes = self.handles[pick % len(self.handles)]
        try:
            assert handle.read_ranges(wanted) == [data[start:end] for start, end in wanted]
        except keelfs.FileChangedError:
            assert self.changes[name] > changes

    @rule(fresh=st.booleans())
    def stat_every_file(self, fresh):
        urls = map(self.url, FILES)
        found = self.client.stat_many(urls, fresh=fresh, return_exceptions=True)
        for name, info in zip(FILES, found, strict=True):
            if fresh:
                self.stale.pop(name, None)
            allowed = {size for size, until in self.stale[name] if self.now < until}
            allowed.add(len(self.files[name]) if name in self.files else None)
            assert (None if isinstance(info, FileNotFoundError) else info.size) in allowed, name

    @rule(directory=folders)
    def list_one_level(self, directory):
        url = self.url(directory)
        if directory not in self.directories:
            self.outcome(FileNotFoundError, lambda: self.client.listdir(url))
            return
        below = inside(directory, [*self.files, *self.directories])
        assert self.client.listdir(url) == sorted(
            {n[len(directory) + 1 :].split("/")[0] for n in below}
        )
        assert self.client.isdir(url)

    @rule()
    def list_everything(self):
        found = [(info.url, info.size) for info in self.client.find(self.root)]
        assert found == [(self.url(name), len(data)) for name, data in sorted(self.files.items())]
        everything = sorted(map(self.url, [*self.files, *self.directories]))
        assert self.client.glob(self.url("**")) == everything
