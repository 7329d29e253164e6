"""The same generated calls through TensorFlow and through `keelfs.gfile`.

The generators leave out the departures that docs/gfile.md lists; test_gfile.py has those.
"""

import inspect
import os
import pickle
import random

import pytest
import tensorflow as tf

from keelfs import gfile

theirs = tf.io.gfile
NAMES = ["a", "b", "é.txt", "a/a", "a/b", "b/x[1]", "a/a/a", "a/b/é.txt"]
TEXT = ["", "one\n", "two\r\nthree", "\n\n", "x" * 70, "no end"]


def public(module):
    return {name for name in dir(module) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def outcome(call, *args):
    try:
        return call(*args)
    except tf.errors.OpError as error:
        return type(error).__name__, error.error_code
    except (TypeError, StopIteration) as error:
        return type(error).__name__


def test_names_and_signatures():
    assert len(public(theirs)) == 15
    for name in public(theirs):
        assert parameters(getattr(gfile, name)) == parameters(getattr(theirs, name)), name
    assert public(gfile.GFile) == public(theirs.GFile)
    for name in public(theirs.GFile) - {"name", "mode", "closed"}:
        assert parameters(getattr(gfile.GFile, name)) == parameters(getattr(theirs.GFile, name))
    assert {"", "file", "ram"} <= set(gfile.get_registered_schemes())


def test_errors_have_tensorflows_names_and_codes():
    kinds = [getattr(tf.errors, name) for name in public(tf.errors) if name.endswith("Error")]
    kinds = [kind for kind in kinds if tf.errors.OpError in kind.__bases__]
    assert len(kinds) == 16
    for kind in kinds:
        ours, real = getattr(gfile, kind.__name__)(None, None, "why"), kind(None, None, "why")
        assert (ours.error_code, ours.message) == (real.error_code, real.message)


def test_errors_are_caught_by_tensorflows_own_classes(tmp_path):
    with pytest.raises(tf.errors.NotFoundError) as caught:
        gfile.stat(tmp_path / "absent")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, FileNotFoundError) and isinstance(error, tf.errors.NotFoundError)
        assert "absent" in error.message


@pytest.mark.parametrize(
    "parts",
    [("a", "b"), ("ram://a", "b", "c/"), ("ram://", "b"), ("a/", "/b"), (b"a", b"b"), ("",)],
)
def test_join(parts):
    assert gfile.join(*parts) == theirs.join(*parts)


def apply(module, root, call, name, other, flag, text):
    path, second = f"{root}/{name}", f"{root}/{other}"
    if call in ("copy", "rename"):
        return getattr(module, call)(path, second, flag)
    if call in ("w", "a"):
        with module.GFile(path, call) as file:
            return file.write(text)
    if call == "read":
        return module.GFile(path, "rb").read()
    if call == "stat":
        status = module.stat(path)
        return status.is_directory or status.length
    if call == "listdir":
        return sorted(module.listdir(path))
    if call == "glob":
        return sorted(found[len(root) :] for found in module.glob(path + "*/*" * flag))
    if call == "walk":
        return sorted((d[len(root) :], sorted(s), sorted(f)) for d, s, f in module.walk(path, flag))
    return getattr(module, call)(path)


def departs(root, kind, call, name, other, flag):
    path, second = f"{root}/{name}".rstrip("/"), f"{root}/{other}"
    made = second if call in ("copy", "rename") else path
    creates = call in ("copy", "rename", "w", "a") or (call == "mkdir" and kind != "posix")
    if creates and not os.path.isdir(os.path.dirname(made)):
        two_faults = made != path and not os.path.isfile(path)  # either may be the one named
        return kind != "posix" or two_faults or not os.path.isfile(os.path.dirname(made))
    if call == "mkdir" and os.path.isfile(path):
        return True
    if call == "copy" and (os.path.isdir(path) or (path == second and flag)):
        return True
    # On S3 a file and a directory may share a name, and a file is never in the way.
    above = [os.path.dirname(each) for each in (path, os.path.dirname(path))]
    return kind in ("moto", "minio") and (
        any(map(os.path.isfile, above))
        or (creates and call != "mkdir" and os.path.isdir(made))
        or (call == "rename" and os.path.isdir(path))
    )


def test_call_sequences(default_place, tmp_path):
    kind = default_place.kind
    calls = ["w", "a", "mkdir", "makedirs", "copy", "rename"] * 2
    calls += ["read", "stat", "listdir", "glob", "walk", "exists", "isdir", "remove", "rmtree"]
    compared = 0
    for seed in range(150 if kind in ("posix", "memory") else 6):
        pick = random.Random(seed).choice
        model, root = str(tmp_path / str(seed)), default_place / str(seed)
        root = root.replace("memory://", "ram://")
        os.mkdir(model)
        gfile.mkdir(root)
        history = []
        for _ in range(60):
            name = pick(NAMES) + pick(["", "", "", "/" * (kind == "posix")])
            step = (pick(calls), name, pick(NAMES), pick([True, False]), pick(TEXT))
            if not departs(model, kind, *step[:4]):
                history.append(step)
                expected = outcome(apply, theirs, model, *step)
                assert outcome(apply, gfile, root, *step) == expected, str(history[::-1])
                compared += 1
        end = ("walk", "", "", True, "")
        assert apply(gfile, root, *end) == apply(theirs, model, *end), history
    assert compared > 150


def file_calls(mode, rng, size):
    """Calls for one file object. After writing, what a reader sees hangs on TensorFlow's buffer."""
    reads = [("read",), ("readline",), ("readlines",), ("next",), ("tell",), ("size",)]
    reads += [("read", n) for n in (0, 1, 5, 500, -2)]
    reads += [("seek", at, 0) for at in (0, 3, size, size + 1, -1)]
    reads += [("seek", 2, 1), ("seek", -2, 1), ("seek", -3, 2), ("seek", 0, 3), ("seek",)]
    writes = [("write", text) for text in TEXT] + [("write", b"bytes"), ("flush",)]
    if mode[0] == "r":
        return rng.choices(reads + ([] if "+" in mode else [*writes, ("close",)]), k=14)
    if "+" not in mode:
        return rng.choices([*writes, ("tell",), ("read",), ("seek", 0)], k=rng.randrange(8))
    written = [("write", "first\n"), *rng.choices(writes, k=3), ("flush",)]
    return written + rng.choices(reads, k=8)


@pytest.mark.parametrize("mode", ["r", "rb", "r+", "w", "wb", "a", "ab", "w+", "wb+", "a+"])
def test_file_sequences(default_place, tmp_path, mode):
    for seed in range(80 if default_place.kind in ("posix", "memory") else 5):
        rng = random.Random(f"{mode} {seed}")
        sides = [(theirs, str(tmp_path / str(seed))), (gfile, default_place / str(seed))]
        content = "".join(rng.choices(TEXT, k=4)) if seed % 4 else None
        calls = file_calls(mode, rng, len(content or ""))
        if "b" in mode:  # TensorFlow's lines lose every carriage return
            content = content and content.replace("\r", "")
            calls = [call for call in calls if call[1:] != (TEXT[2],)]
        results = []
        for module, path in sides:
            if content is not None:
                with module.GFile(path, "w") as file:
                    file.write(content)
            file = module.GFile(path, mode)
            seen = [outcome(getattr(file, name), *args) for name, *args in calls]
            seen += [outcome(file.close), file.closed, outcome(module.GFile(path, "rb").read)]
            results.append(seen)
        assert results[1] == results[0], (content, calls)


def test_glob_grammar(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a", "b", "ab", ".a", "a*", "a?", "[a]", "a-", "a]", "a^", "a!", "a\\", "A1", "a b"]
    for directory in ("", "d/", "d/d/", "d[/"):
        os.makedirs(directory or ".", exist_ok=True)
        for name in names:
            (tmp_path / directory / name).touch()
    os.symlink("d", "link")
    pieces = [*"aabd**?/[]\\^!-.", "**", "[ab]", "[^a]", "[!*-]", "[]-a]", "[a\\]]", "[b-a]", "d/"]
    pieces += ["[[:upper:]]", "[[:digit:][:blank:]]", "\\*", "\\[", "[--^]", "*/", "[!]]", "[\\!]"]
    rng, matched = random.Random(0), 0
    for _ in range(5000):
        tail = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        pattern = rng.choice(["", "./", "d/", f"{tmp_path}/", f"file://{tmp_path}/d/"]) + tail
        inside = not pattern.startswith("/") or str(tmp_path) in pattern
        if inside and ".." not in pattern and "//" not in pattern.removeprefix("file://"):
            expected = sorted(theirs.glob(pattern))
            assert sorted(gfile.glob(pattern)) == expected, pattern
            matched += bool(expected)
    assert matched > 500
    assert sorted(gfile.glob(["a", "a", "d/a?"])) == sorted(theirs.glob(["a", "a", "d/a?"]))
