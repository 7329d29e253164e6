"""Kills an operation with SIGKILL at each of its steps in turn, and checks what is left.

A step is a system call that changes the disk, or an S3 request leaving or being answered.
Arguments: the operation, and the directories to work from and to. Prints the number of steps.
"""

import itertools
import os
import signal
import sys
import traceback

import keelfs

SYSTEM_CALLS = ["open", "write", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir", "utime"]

operation, source_root, target_root = sys.argv[1:]
client = keelfs.Client(cache=False)
size = (8 << 20) + 1 if operation in ("write", "copy") else 1000
NEW = {"a": os.urandom(size)}
OLD = {"a": b"old"}
if operation == "sync":
    NEW, OLD = NEW | {"d/b": b"new b"}, OLD | {"d/surplus": b"old"}
elif operation == "rename-directory":
    NEW, OLD = NEW | {"d/b": b"new b"}, {}


def write(source, target):
    with client.open(f"{target}/a", "wb") as file:
        for start in range(0, size, 3 << 20):
            file.write(NEW["a"][start : start + (3 << 20)])


perform = {
    "write": write,
    "copy": lambda source, target: client.copy(f"{source}/a", f"{target}/a", overwrite=True),
    "rename": lambda source, target: client.rename(f"{source}/a", f"{target}/a", overwrite=True),
    "rename-directory": client.rename,
    "sync": lambda source, target: client.sync(source, target, delete=True),
}[operation]


def die_at(step):
    steps = itertools.count()

    def fatal(function):
        def wrapper(*arguments, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return wrapper

    for name in SYSTEM_CALLS:
        setattr(os, name, fatal(getattr(os, name)))
    if "s3://" in source_root + target_root:
        from keelfs.http import Session, Transfer

        Session.perform = fatal(Session.perform)
        Transfer.conclude = fatal(Transfer.conclude)


def survives(step, source, target):
    if not (child := os.fork()):
        try:
            die_at(step)
            perform(source, target)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return not status


def files(root):
    found = {}
    for info in client.glob_entries(f"{root}/**"):
        if not info.is_dir:
            # A request of the dead process may still be on its way.
            (data,) = client.read_many([info.url], return_exceptions=True)
            if not isinstance(data, FileNotFoundError):
                found[info.url.removeprefix(f"{root}/")] = data
    return found


moves = operation.startswith("rename")
for step in itertools.count():
    source, target = f"{source_root}/from-{step}", f"{target_root}/to-{step}"
    given = {} if operation == "write" else NEW
    client.write_many({f"{source}/{name}": data for name, data in given.items()})
    client.write_many({f"{target}/{name}": data for name, data in OLD.items()})
    finished = survives(step, source, target)
    left, arrived = files(source), files(target)
    for name in NEW.keys() | OLD.keys() | arrived.keys():
        assert arrived.get(name) in (OLD.get(name), NEW.get(name)), (step, name)
    assert left.items() <= given.items(), step
    if left != given or OLD.keys() - arrived.keys():  # deleting comes only after all copying
        assert NEW.items() <= arrived.items(), step
    if finished:
        assert arrived == NEW and left == ({} if moves else given)
        break
    assert moves or left == given, step
print(step)
