"""Workers that call keelfs's plain functions. Arguments: a start method, a URL, its settings, a
plugin file. Only a prefix's settings lead to the server."""

import concurrent.futures
import json
import multiprocessing
import os
import subprocess
import sys

import keelfs
from keelfs.filesystems.memory import MemoryFileSystem


class Session:
    def get_credentials(self):
        raise AssertionError("nothing is read through this session")


def attempt(url):
    try:
        return keelfs.read_bytes(url).decode()
    except (OSError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def report(url):
    import fsspec

    keelfs.write_bytes("memory://a", b"toy")
    seen = {name: attempt(f"{name}://a") for name in ("toy", "filed", "lost", "ram")}
    seen |= {"s3": attempt(url), "session": attempt("s3://by-session/a")}
    seen["fsspec"] = fsspec.open(url, "r").open().read()
    seen["environment"] = subprocess.check_output(["env"], text=True)
    seen["stat_ttl"] = keelfs.Path(url).client.settings().stat_ttl
    return seen


def worker(method, url, results):
    seen = report(url)
    keelfs.configure(stat_ttl=2)
    context = multiprocessing.get_context(method)
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        below = pool.submit(report, url).result()
    # What could not travel can be given again.
    keelfs.register("lost", MemoryFileSystem)
    keelfs.configure("s3://by-session", session=None)
    results.send(
        [
            seen,
            below,
            attempt("lost://a"),
            type(keelfs.Path().client.backend("s3://by-session")).__name__,
        ]
    )


if __name__ == "__main__":
    import keelfs.fsspec

    class Hidden(MemoryFileSystem):
        """It pickles, but no worker can load it."""

    method, url, settings, plugin = sys.argv[1:]
    context = multiprocessing.get_context(method)
    if method == "forkserver":  # the server is older than the settings
        (first := context.Process(target=os.getpid)).start()
        first.join()
    ours, theirs = context.Pipe()
    process = context.Process(target=worker, args=(method, url, theirs))

    keelfs.configure(url, **json.loads(settings))
    keelfs.configure("s3://by-session", session=Session())
    keelfs.configure(stat_ttl=1, clock=lambda: 0.0)
    keelfs.fsspec.register("s3")
    keelfs.register("toy", MemoryFileSystem)
    keelfs.register("lost", lambda settings: MemoryFileSystem(settings))
    keelfs.register("ram", Hidden, replace=True)
    keelfs.load_plugin(plugin)

    process.start()
    theirs.close()
    print(json.dumps(ours.recv()))
    process.join()
