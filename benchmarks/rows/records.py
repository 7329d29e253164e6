"""Local TFRecord files, with checksums verified."""

import io
import struct
from functools import partial
from itertools import chain

from benchmarks import ceiling
from benchmarks.data import noise, pieces, sample, scaled
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, KEELFS, Faster, FlatMemory

EVERY = 101
# Large enough to hide the cost of a step of tf.data, and small enough to stay in the CPU's cache.
BATCH_BYTES = 1_000_000


def records(count, size, scale):
    return pieces(noise(scaled(count, scale) * size), size)


def record_files(count, size, scale):
    from fastcrc.crc32 import iscsi

    def checksum(data):
        crc = iscsi(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    length = struct.pack("<Q", size)
    header = length + checksum(length)
    for name, share in (("data.tfrecord", scale), ("tiny.tfrecord", 0)):
        buffer = io.BytesIO()
        for record in map(bytes, records(count, size, share)):
            buffer.writelines((header, record, checksum(record)))
        yield name, buffer.getbuffer()


def with_keelfs(size):
    from keelfs import tensors

    return tensors.read_records


def with_dataset(size):
    import tensorflow as tf

    def read(path):
        batches = tf.data.TFRecordDataset(path).batch(BATCH_BYTES // size)
        return chain.from_iterable(batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator())

    return read


def with_iterator(size):
    import tensorflow as tf

    return tf.compat.v1.io.tf_record_iterator


def reading(make_reader, size, job):
    read = make_reader(size)
    sample(read(f"{job.local}/tiny.tfrecord"))
    return lambda: sample(read(f"{job.local}/data.tfrecord"), EVERY)


def row(name, count, size, factor, max_scale):
    readers = {KEELFS: with_keelfs, "tf.data": with_dataset, "tf_record_iterator": with_iterator}
    return Row(
        name,
        lambda scale: f"Read {scaled(count, scale):,} local TFRecords of {size:,} bytes",
        {each: partial(reading, reader, size) for each, reader in readers.items()}
        | {CEILING: lambda job: ceiling.read_local([f"{job.local}/data.tfrecord"])},
        expect=lambda scale: sample(records(count, size, scale), EVERY),
        targets=[Faster("tf.data", factor), Faster("tf_record_iterator", factor), FlatMemory()],
        fixture=Fixture(name, partial(record_files, count, size), remote=False, local=True),
        max_scale=max_scale,
    )


ROWS = [
    row("tfrecord-large", count=10_000, size=100_000, factor=2, max_scale=4),
    row("tfrecord-small", count=2_000_000, size=200, factor=1, max_scale=10),
]
