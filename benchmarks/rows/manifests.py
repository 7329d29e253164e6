"""Finding files in a manifest, in place of listing them."""

import fnmatch
import itertools
import time
from functools import partial

from benchmarks.data import scaled
from benchmarks.row import Row, SelfTimed
from benchmarks.rows.listings import NESTED, nested
from benchmarks.targets import KEELFS, AtMost, Faster

# A server with a million keys takes longer to fill than all other rows take to run. So the listing
# is timed on a twentieth of them, and the manifest has those twenty times over.
COPIES = 20
LISTING = "listing (estimated)"


def in_manifest(pattern, job):
    import keelfs
    from keelfs.cache.manifest import table

    names = (
        f"copy-{n:02}/{name}" for n, name in itertools.product(range(COPIES), nested(job.scale))
    )
    info = keelfs.FileInfo("", 1, time.time_ns(), False, '"9dd4e461268c8034f5c8564e155c67a6"')
    with open(path := f"{job.local_scratch}/manifest", "wb") as file:
        table.write(file, job.remote, ((name, info) for name in names))
    keelfs.stat(job.warm_up)

    def work():
        keelfs.configure(job.remote, manifest=path)
        return len(keelfs.glob(f"{job.remote}/**/{pattern}"))

    return work


def by_listing(pattern, job):
    import keelfs

    keelfs.stat(job.warm_up)

    def work():
        start = time.perf_counter()
        count = len(keelfs.glob(f"{job.remote}/**/{pattern}"))
        return SelfTimed((time.perf_counter() - start) * COPIES, count * COPIES)

    return work


def row(name, share, pattern, targets):
    return Row(
        name,
        lambda scale: (
            f"Open a manifest of {COPIES * len(nested(scale)):,} files and glob {share}. The "
            f"listing is timed on {len(nested(scale)):,} keys and multiplied by {COPIES}"
        ),
        {KEELFS: partial(in_manifest, pattern), LISTING: partial(by_listing, pattern)},
        expect=lambda scale: COPIES * len(fnmatch.filter(nested(scale), f"*/{pattern}")),
        targets=targets,
        fixture=NESTED,
        max_scale=4,
    )


FASTER = Faster(LISTING, 100)
SMALL = AtMost("memory", lambda scale: scaled(10**8, max(scale, 1)))
ROWS = [
    row("manifest", "a hundredth", "*77", [FASTER, SMALL]),
    # No limit on memory: the result's million URLs alone take over 100 MB as Python strings.
    row("manifest-all", "them all", "0*", [FASTER]),
]
