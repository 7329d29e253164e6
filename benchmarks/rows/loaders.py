"""A shuffled epoch in a torch DataLoader, from listing the data to the workers' exit."""

import io
import os
import tarfile
from functools import partial
from itertools import chain

from benchmarks import ceiling
from benchmarks.bucket import split
from benchmarks.data import TAIL, noise, pieces, scaled
from benchmarks.drivers import connect
from benchmarks.row import Fixture, Row
from benchmarks.targets import CEILING, KEELFS, Faster

BATCH, WORKERS = 64, 2
FILES, FILE_BYTES = 1024, 20_000
SHARDS, PER_SHARD, IMAGE_BYTES = 16, 320, 100_000


def brief(data):
    """Stands in for decoding, and keeps the loader's pipe from being what is measured."""
    return len(data), bytes(data[TAIL])


def brief_sample(sample):
    return sample["__key__"], sample["cls"], brief(sample["jpg"])


def epoch(make_dataset, **options):
    from torch.utils.data import DataLoader

    def work():
        loader = DataLoader(make_dataset(), BATCH, num_workers=WORKERS, collate_fn=list, **options)
        return sorted(chain.from_iterable(loader))

    return work


def small_files(scale):
    contents = pieces(noise(scaled(FILES, scale) * FILE_BYTES), FILE_BYTES)
    return [(f"{number:06}.jpg", data) for number, data in enumerate(contents)]


def files_by_keelfs(job):
    from keelfs.data import Files

    connect(KEELFS, job)
    return epoch(partial(Files, job.remote, brief), shuffle=True)


def files_by_connector(job):
    from s3torchconnector import S3ClientConfig, S3MapDataset

    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    below = partial(
        S3MapDataset.from_prefix,
        region=os.environ["AWS_REGION"],
        endpoint=endpoint,
        s3client_config=S3ClientConfig(force_path_style=bool(endpoint)),
        transform=lambda reader: brief(reader.read()),
    )
    below(job.warm_up)[0]

    def listed():
        dataset = below(f"{job.remote}/")
        len(dataset)  # It lists when first asked, which must not be in every worker.
        return dataset

    return epoch(listed, shuffle=True)


def samples(shard, scale):
    images = pieces(noise(scaled(PER_SHARD, scale) * IMAGE_BYTES, shard), IMAGE_BYTES)
    return [
        {"__key__": f"{shard:02}{number:05}", "cls": b"%d" % number, "jpg": image}
        for number, image in enumerate(images)
    ]


def shards(scale):
    for shard in range(SHARDS):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for sample in samples(shard, scale):
                for suffix in "cls", "jpg":
                    info = tarfile.TarInfo(f"{sample['__key__']}.{suffix}")
                    info.size = len(sample[suffix])
                    archive.addfile(info, io.BytesIO(sample[suffix]))
        yield f"{shard:02}.tar", buffer.getbuffer()


def shards_by_keelfs(job):
    from keelfs.data import Stream

    connect(KEELFS, job)
    return epoch(partial(Stream, job.remote, shuffle=0, transform=brief_sample))


def signed(url):
    """webdataset reads HTTP through curl, which starts far sooner than `pipe:aws s3 cp`."""
    import boto3
    from botocore.config import Config

    bucket, key = split(url)
    s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
    return s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})


def shards_by_webdataset(job):
    from webdataset import WebDataset

    if "AWS_CA_BUNDLE" in os.environ:
        os.environ["CURL_CA_BUNDLE"] = os.environ["AWS_CA_BUNDLE"]
    urls = [signed(f"{job.remote}/{shard:02}.tar") for shard in range(SHARDS)]
    return epoch(lambda: WebDataset(urls, shardshuffle=SHARDS).shuffle(1000).map(brief_sample))


ROWS = [
    Row(
        "loader-files",
        lambda scale: f"A shuffled DataLoader epoch of {scaled(FILES, scale):,} 20 KB files",
        {KEELFS: files_by_keelfs, "connector": files_by_connector}
        | {CEILING: ceiling.download_fixture},
        expect=lambda scale: sorted(brief(data) for _, data in small_files(scale)),
        targets=[Faster("connector", 10)],
        fixture=Fixture("loader-files", small_files),
    ),
    Row(
        "loader-shards",
        lambda scale: (
            f"A shuffled DataLoader epoch of {SHARDS * scaled(PER_SHARD, scale):,} "
            f"100 KB samples in {SHARDS} tars"
        ),
        {KEELFS: shards_by_keelfs, "webdataset": shards_by_webdataset}
        | {CEILING: ceiling.download_fixture},
        expect=lambda scale: [
            brief_sample(sample) for shard in range(SHARDS) for sample in samples(shard, scale)
        ],
        targets=[Faster("webdataset", 2)],
        fixture=Fixture("loader-shards", shards),
        bytes_moved=lambda scale: SHARDS * scaled(PER_SHARD, scale) * IMAGE_BYTES,
        max_scale=4,
    ),
]
