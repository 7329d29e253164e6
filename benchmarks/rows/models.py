"""Tensor files, on S3 and on local disk."""

import io
from functools import partial

from benchmarks import ceiling
from benchmarks.data import floats, scaled
from benchmarks.drivers import connect
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, KEELFS, AtMost, Faster

MODEL_BYTES, ARCHIVE_SHARE, TINY_TENSORS = 500e6, 0.4, 10_000


def model(scale):
    """A transformer's mix of one huge tensor, many large ones and many small ones."""
    width = scaled(768, scale**0.5)
    layer = {"qkv": 3 * width, "out": width, "up": 4 * width, "down": 4 * width}
    shapes = {}
    for index in range(12):
        for name, height in layer.items():
            shapes[f"layers.{index}.{name}.weight"] = (height, width)
            shapes[f"layers.{index}.{name}.bias"] = (height,)
            shapes[f"layers.{index}.{name}.norm"] = (width,)
    shapes["embedding"] = (round(MODEL_BYTES * scale / 4 / width) - 144 * width, width)
    return {name: floats(shape, seed) for seed, (name, shape) in enumerate(shapes.items())}


def tiny_tensors(scale):
    return {f"t{index}": floats((16, 16), index) for index in range(scaled(TINY_TENSORS, scale))}


def archive(scale):
    return model(ARCHIVE_SHARE * scale)


def matrix(scale):
    return floats((scaled(MODEL_BYTES / 4000, scale), 1000), 0)


def safetensors_files(tensors, scale):
    from safetensors.numpy import save

    return [("data.safetensors", save(tensors(scale))), ("tiny.safetensors", save(tiny_tensors(0)))]


def npz_files(scale):
    import numpy

    for name, tensors in (("data.npz", archive(scale)), ("tiny.npz", tiny_tensors(0))):
        numpy.savez(buffer := io.BytesIO(), **tensors)
        yield name, buffer.getbuffer()


def npy_files(scale):
    import numpy

    for name, array in (("data.npy", matrix(scale)), ("tiny.npy", matrix(0))):
        numpy.save(buffer := io.BytesIO(), array)
        yield name, buffer.getbuffer()


MODEL = Fixture("model", partial(safetensors_files, model))
LOCAL_MODEL = Fixture("local-model", MODEL.files, remote=False, local=True)


def loading(where, suffix, loaders):
    """Contenders that load a tiny file before the clock starts, for the imports that it causes."""

    def contender(make_loader, job):
        load, directory = make_loader(job), getattr(job, where)
        load(f"{directory}/tiny{suffix}")
        return partial(load, f"{directory}/data{suffix}")

    def read_local(job):
        return ceiling.read_local([f"{job.local}/data{suffix}"])

    contenders = {name: partial(contender, loader) for name, loader in loaders.items()}
    return contenders | {CEILING: read_local if where == "local" else ceiling.download_fixture}


def with_keelfs(framework, job):
    from keelfs import tensors

    return partial(tensors.load, framework=framework)


def with_s3fs(job):
    from safetensors.torch import load

    fs = connect("s3fs", job).fs
    return lambda url: load(fs.cat_file(url))


def with_runai(job):
    from runai_model_streamer import SafetensorsStreamer

    streamer = SafetensorsStreamer().__enter__()

    def load(url):
        streamer.stream_file(url, owned=True)
        return dict(streamer.get_tensors())

    return load


def with_safetensors(framework, backend, job):
    from importlib import import_module

    load = partial(import_module(f"safetensors.{framework}").load_file, backend=backend)
    if (framework, backend) == ("torch", "mmap"):  # These alone are views of the file.
        return lambda path: {name: tensor.clone() for name, tensor in load(path).items()}
    return load


def with_numpy(job):
    import numpy

    return numpy.load


def with_numpy_on_s3fs(job):
    import numpy

    fs = connect("s3fs", job).fs

    def load(url):
        with fs.open(url) as file:
            return dict(numpy.load(file))

    return load


def only_array(job, result):
    return next(iter(result.values())) if isinstance(result, dict) else result


def megabytes(scale):
    return f"{MODEL_BYTES * scale / 1e6:,.0f} MB"


def local_safetensors(framework):
    peers = {
        f"safetensors-{backend}": partial(with_safetensors, framework, backend)
        for backend in ("mmap", "pread")
    }
    return Row(
        f"local-safetensors-{framework}",
        lambda scale: f"Load a local {megabytes(scale)} safetensors file into {framework}",
        loading("local", ".safetensors", {KEELFS: partial(with_keelfs, framework)} | peers),
        expect=model,
        targets=list(map(Faster, peers)),
        fixture=LOCAL_MODEL,
        bytes_moved=partial(scaled, MODEL_BYTES),
        max_scale=6,
    )


TO_TORCH = {KEELFS: partial(with_keelfs, "torch"), "s3fs": with_s3fs, "Run:ai": with_runai}
TO_NUMPY = {KEELFS: partial(with_keelfs, "numpy")}

ROWS = [
    Row(
        "load-model",
        lambda scale: f"Load a {megabytes(scale)} safetensors model into torch",
        loading("remote", ".safetensors", TO_TORCH),
        expect=model,
        targets=[
            Faster("Run:ai", 2),
            Faster("Run:ai", 3, "cpu"),
            Faster("s3fs", 4),
            AtMost("memory outside the cache", lambda scale: 1.15 * MODEL_BYTES * scale),
        ],
        fixture=MODEL,
        bytes_used=partial(scaled, MODEL_BYTES),
        max_scale=6,
    ),
    Row(
        "load-tiny-tensors",
        lambda scale: f"Load a model of {scaled(TINY_TENSORS, scale):,} tiny tensors into torch",
        loading("remote", ".safetensors", TO_TORCH),
        expect=tiny_tensors,
        targets=[Faster("s3fs")],
        fixture=Fixture("tiny-tensors", partial(safetensors_files, tiny_tensors)),
        bytes_used=lambda scale: scaled(TINY_TENSORS, scale) * 1024,
    ),
    Row(
        "load-npz",
        lambda scale: f"Load a {megabytes(ARCHIVE_SHARE * scale)} .npz file",
        loading("remote", ".npz", TO_NUMPY | {"s3fs": with_numpy_on_s3fs}),
        expect=archive,
        targets=[Faster("s3fs")],
        fixture=Fixture("npz", npz_files),
        bytes_used=partial(scaled, ARCHIVE_SHARE * MODEL_BYTES),
    ),
    local_safetensors("torch"),
    local_safetensors("numpy"),
    Row(
        "local-npy",
        lambda scale: f"Load a local {megabytes(scale)} .npy file",
        loading("local", ".npy", TO_NUMPY | {"NumPy": with_numpy}),
        expect=matrix,
        observe=only_array,
        bytes_moved=partial(scaled, MODEL_BYTES),
        targets=[Faster("NumPy")],
        fixture=Fixture("npy", npy_files, remote=False, local=True),
        max_scale=6,
    ),
]
