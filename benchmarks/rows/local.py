"""Everyday calls on local disk and in memory, beside fsspec's own filesystems."""

from functools import partial

from benchmarks.data import KiB, noise, scaled
from benchmarks.drivers import DRIVERS
from benchmarks.row import Fixture, Row
from benchmarks.rows.listings import last_names
from benchmarks.targets import FACES, KEELFS, Faster

FILES, SIZE = 5000, 4 * KiB


def names(scale):
    count = scaled(FILES, scale)
    return [f"d{index // 500}/d{index // 50 % 10}/{index:08}" for index in range(count)]


def files(scale):
    return {name: bytes(noise(SIZE, index)) for index, name in enumerate(names(scale))}


TREE = Fixture("local-tree", lambda scale: files(scale).items(), remote=False, local=True)


def on_disk(name, job):
    return DRIVERS[name](job.local), job.local


def in_memory(name, job):
    root = "memory://tree"
    driver = DRIVERS[name](root)
    for file, data in files(job.scale).items():
        driver.write(driver.path(f"{root}/{file}"), data)
    return driver, root


def each_file(operation, driver, root, scale):
    paths = [driver.path(f"{root}/{name}") for name in names(scale)]
    call = getattr(driver, operation)
    call(paths[:1])
    return partial(call, paths)


def walk(driver, root, scale):
    driver.walk_files(driver.path(f"{root}/d0/d0"))
    return partial(driver.walk_files, driver.path(root))


def glob(driver, root, scale):
    driver.glob_below(driver.path(root), "d0/d0/*")
    return partial(driver.glob_below, driver.path(root), "*/*/*7")


def rows(place, words, prepare, fixture):
    def row(name, title, work, expect, **options):
        def contender(library, job):
            return work(*prepare(library, job), job.scale)

        return Row(
            f"{place}-{name}",
            lambda scale: f"{title} {scaled(FILES, scale):,} files {words}",
            {library: partial(contender, library) for library in (KEELFS, *FACES, "fsspec")},
            expect=expect,
            targets=[Faster("fsspec")],
            fixture=fixture,
            **options,
        )

    return [
        row("stat", "Stat", partial(each_file, "size_each"), sizes),
        row("read", "Open and read", partial(each_file, "open_each"), contents),
        row("walk", "Walk", walk, partial(ending_in, ""), observe=last_names),
        row("glob", "Glob among", glob, partial(ending_in, "7"), observe=last_names),
    ]


def sizes(scale):
    return [SIZE] * scaled(FILES, scale)


def contents(scale):
    return list(files(scale).values())


def ending_in(suffix, scale):
    return [name[-8:] for name in names(scale) if name.endswith(suffix)]


ROWS = [
    *rows("local", "on local disk", on_disk, TREE),
    *rows("memory", "in memory", in_memory, None),
]
