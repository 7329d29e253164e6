"""A state machine for `sync`: files of one size, links, and clocks that say anything."""

import itertools
import os
import shutil
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import keelfs

FILES = ["a", "latest/a", "latest/b", "step/a", "step/b"]
# Each leads to a name of its own kind, inside the tree or outside it.
LINKS = [
    ("latest", "step"),
    ("latest", "../outside"),
    ("a", "step/a"),
    ("a", "../outside/a"),
    ("step/b", "../../outside/a"),
]
OUTSIDE = {"a": b"0", "b": b"1"}
YEAR = 365 * 86400 * 10**9

trees = st.sampled_from(["local", "near", "far"])
contents = st.sampled_from([b"0", b"1", b"2"])
times = st.sampled_from([1, 50 * YEAR, 90 * YEAR])

_runs = itertools.count()


class Mirrors(RuleBasedStateMachine):
    """`local` is on disk; `near` and `far` are on the backend under test."""

    def __init__(self, place, tmp_path):
        super().__init__()
        run = f"run-{next(_runs)}"
        self.place = place
        self.roots = {"local": f"{tmp_path}/{run}/local"}
        self.roots |= {name: place / f"{run}/{name}" for name in ("near", "far")}
        self.outsides = {Path(root).with_name("outside") for root in self.on_disk()}
        self.skews = {}
        for root in self.roots.values():
            place.client.makedirs(root)
        for outside in self.outsides:
            keelfs.write_many({outside / name: data for name, data in OUTSIDE.items()})

    def on_disk(self):
        return [root for root in self.roots.values() if "://" not in root]

    def new_client(self):
        """One that remembers nothing, and to which each store's clock is off by its skew."""
        client = keelfs.Client(**self.place.settings)
        if self.place.kind != "posix":
            backend = client.backend(self.place.url)
            tree = backend.tree

            def skewed(url, **options):
                for info in tree(url, **options):
                    yield info._replace(mtime_ns=info.mtime_ns + self.skews.get(url, 0))

            backend.tree = skewed
        return client

    def seen(self, root):
        if "://" in root:
            found = [info.url for info in self.place.client.find(root)]
            data = self.place.client.read_many(found)
            return {url[len(root) + 1 :]: each for url, each in zip(found, data, strict=True)}
        return {name: Path(root, name).read_bytes() for name in FILES if Path(root, name).exists()}

    def clear(self, root, name):
        """Make room for a name on disk, without reaching through a link."""
        path = Path(root, name)
        if path.parent.is_symlink():
            path.parent.unlink()
        path.parent.mkdir(exist_ok=True)
        if path.is_symlink():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        return path

    @initialize(
        files=st.lists(st.tuples(trees, st.sampled_from(FILES), contents, times), min_size=8),
        links=st.lists(st.tuples(trees, st.sampled_from(LINKS)), min_size=2, max_size=3),
    )
    def fill(self, files, links):
        for each in files:
            self.write(*each)
        for each in links:
            self.link(*each)

    @rule(tree=trees, name=st.sampled_from(FILES), data=contents, time=times)
    def write(self, tree, name, data, time):
        if "://" in (root := self.roots[tree]):
            self.place.client.write_bytes(f"{root}/{name}", data)
            self.skews[root] = time - 50 * YEAR
        else:
            (path := self.clear(root, name)).write_bytes(data)  # in place
            os.utime(path, ns=(time, time))

    @rule(tree=trees, link=st.sampled_from(LINKS))
    def link(self, tree, link):
        root = self.roots[tree] if self.place.kind == "posix" else self.roots["local"]
        (path := self.clear(root, link[0])).unlink(missing_ok=True)
        path.symlink_to(link[1])

    @rule(pair=st.permutations(["local", "near", "far"]), delete=st.booleans())
    def sync(self, pair, delete):
        source, target = (self.roots[name] for name in pair[:2])
        for name in ("a", "latest"):
            if Path(source, name).is_symlink() and not Path(source, name).exists():
                Path(source, name).unlink()  # a source must have no broken link
        wanted = self.seen(source)
        self.new_client().sync(source, target, delete=delete)
        got = self.seen(target)
        assert got == wanted if delete else got.items() >= wanted.items()
        assert self.seen(source) == wanted
        for outside in self.outsides:
            assert {path.name: path.read_bytes() for path in outside.iterdir()} == OUTSIDE
        for again in [(source, target), (target, source)][: 1 + delete]:
            client = self.new_client()
            for root in again:
                backend = client.backend(root)
                backend.open_direct = backend.fetch = backend.read_into = None  # no body is read
            assert client.sync(*again, delete=delete) == (0, 0, 0)
