"""Small shards of every format."""

import io
import tarfile

import keelfs
from keelfs.tensors import RecordWriter


def tar(members, format=tarfile.PAX_FORMAT):
    """A member is a name and its bytes, or a `TarInfo`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return buffer.getvalue()


def write_shard(url, labels, client=None):
    """Each label is one sample, in the format and the compression that the name stands for."""
    client = client or keelfs.Client()
    if ".tfrecord" in url:
        with RecordWriter(url, "GZIP" if url.endswith(".gz") else None, client=client) as writer:
            for each in labels:
                writer.write(each)
        return url
    with client.open(url, "wb", compression="infer") as file:
        if ".tar" in url:
            pairs = [(f"{each.decode()}.{suffix}", each) for each in labels for suffix in "ab"]
            file.write(tar(pairs))
        else:
            file.write(b"\n".join(labels))
    return url


def write_shards(place, suffix, counts):
    """Return the labels of each shard."""
    shards = [[b"%d-%03d" % (shard, n) for n in range(count)] for shard, count in enumerate(counts)]
    for number, labels in enumerate(shards):
        write_shard(place / f"{number:02}{suffix}", labels, place.client)
    return shards


def label(sample):
    return sample["a"] if isinstance(sample, dict) else sample
