"""The command line."""

import argparse
import compileall
import fnmatch
import json
import resource
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from benchmarks import machine, report
from benchmarks.account import own_server, users_bucket
from benchmarks.data import GiB
from benchmarks.profiling import PROFILERS
from benchmarks.relay import LINKS
from benchmarks.rows import ROWS
from benchmarks.runner import ROOT, Plan, contenders_of, group_of, run_rows
from benchmarks.stage import Stage

SIZES = {"tiny": 0.01, "small": 0.1, "normal": 1, "large": 10}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time keelfs beside its peers, and print the results as Markdown.",
        epilog="The exit status is 1 if a run failed or gave wrong bytes, not for a missed target.",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="row", help="a name or a pattern (default: every row)")
    add("--list", action="store_true", help="show the rows and their contenders")
    add("--link", choices=LINKS, help="what lies between client and MinIO (default: standard)")
    add("--size", choices=SIZES, default="normal", help="0.01, 0.1, 1 or up to 10 times the data")
    add("--rounds", type=int, default=5, help="runs of each contender (default: 5)")
    add("--only", metavar="NAME,...", default="", help="contenders, or the groups peers and faces")
    add("--url", help="use your own bucket, below a new prefix that is removed afterwards")
    add("--json", type=Path, metavar="FILE", help="write every measurement, for benchmarks.report")
    add("--data-dir", type=Path, metavar="DIR", help="keep MinIO's data and the fixtures here")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a keelfs setting")
    add("--cold-memory", action="store_true", help="do not touch and free memory before each run")
    add("--profile", choices=PROFILERS, help="profile one round, of keelfs unless --only is given")
    arguments = parser.parse_args()

    names = []
    for pattern in arguments.rows or ["*"]:
        names += fnmatch.filter(ROWS, pattern) or parser.error(f"no row {pattern!r}; see --list")
    arguments.rows = [ROWS[name] for name in dict.fromkeys(names)]
    if arguments.profile:
        arguments.rounds, arguments.only = 1, arguments.only or "keelfs"
    arguments.only = [name for name in arguments.only.split(",") if name]
    known = {name for row in ROWS.values() for name in contenders_of(row)}
    if unknown := set(arguments.only) - known - set(map(group_of, known)):
        parser.error(f"no contender {min(unknown)!r}; see --list")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not all("=" in setting for setting in arguments.set):
        parser.error("--set takes NAME=VALUE")
    if arguments.url and not arguments.url.startswith("s3://"):
        parser.error("--url takes s3://bucket or s3://bucket/prefix")
    if arguments.url and (arguments.link or arguments.data_dir):
        parser.error("--link and --data-dir are for MinIO, so they do not go with --url")
    return arguments


def temporary_directory() -> tempfile.TemporaryDirectory[str]:
    # MinIO bypasses the page cache, so on a disk the disk would be what is measured.
    roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 8 * GiB
    return tempfile.TemporaryDirectory(prefix="keelfs-bench-", dir="/dev/shm" if roomy else None)


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for row in arguments.rows:
            print(f"{row.name}: {row.title(1)}\n    {', '.join(contenders_of(row))}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    compileall.compile_dir(ROOT / "keelfs", quiet=1)  # As pip has done for the peers.
    plan = Plan(
        scale=SIZES[arguments.size],
        rounds=arguments.rounds,
        link="bucket" if arguments.url else arguments.link or "standard",
        only=arguments.only,
        settings=dict(setting.split("=", 1) for setting in arguments.set),
        profile=arguments.profile,
        keep_fixtures=arguments.data_dir is not None,
        warm_memory=not arguments.cold_memory,
    )
    with ExitStack() as stack:
        directory = Path(arguments.data_dir or stack.enter_context(temporary_directory())).resolve()
        if arguments.url:
            server = "a bucket of the user's, reached directly"
            account = stack.enter_context(users_bucket(arguments.url))
        else:
            link = LINKS[plan.link]
            server = f"MinIO over TLS on the same machine, {link or 'bare loopback'}"
            account = stack.enter_context(own_server(directory / "minio", link))
        results = {
            "date": time.strftime("%Y-%m-%d"),
            "link": plan.link,
            "server": server,
            "storage": machine.filesystem_of(directory),
            "size": arguments.size,
            "rounds": plan.rounds,
            "warm_memory": plan.warm_memory,
            "settings": plan.settings,
            "hardware": machine.hardware(),
            "versions": machine.versions(),
            "rows": [],
        }
        for row in run_rows(Stage(account, directory / "files"), arguments.rows, plan):
            results["rows"].append(row)
            if arguments.json:  # After each row, so that an interrupted run is not lost.
                arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(report.markdown(results))
    return int(any(row["errors"] for row in results["rows"]))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, BotoCoreError, ClientError) as error:
        sys.exit(f"benchmarks: {error}")
