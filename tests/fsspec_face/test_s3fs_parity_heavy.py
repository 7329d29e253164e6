"""The same calls through s3fs and through keelfs, each on its own bucket of one MinIO."""

import os

import pytest
import s3fs
from fsspec.asyn import sync

from keelfs.fsspec import S3FileSystem
from tests.support.environment import ACCESS_KEY, SECRET_KEY

TREE = ["a", "d/b.txt", "d/c.csv", "d/e/f.txt", "d/e/g/h", "d.txt", "de/i", "odd name+#?%20é"]

# `B` is the bucket, and `L` a local directory that holds `up/x.html` and `up/sub/y`.
CALLS = [
    *(
        f"fs.{call}"
        for path in ("B", "B + '/d'", "'s3://' + B + '/d/'", "B + '/a'", "B + '/no'", "B + '/d/e'")
        for call in (
            f"exists({path}), fs.isdir({path}), fs.isfile({path})",
            f"ls({path})",
            f"find({path})",
            f"find({path}, maxdepth=2)",
            f"du({path})",
            f"size({path})",
            f"_strip_protocol({path}), fs._parent({path}), fs.split_path({path})",
        )
    ),
    "fs.find(B + '/d', withdirs=True)",
    "fs.find(B + '/d', withdirs=True, maxdepth=1)",
    "fs.find(B, withdirs=True), fs.find(B, withdirs=True, maxdepth=1)",
    "fs.mkdir('no-such-bucket/a', create_parents=False)",
    "fs.find(B, prefix='d'), fs.find(B, prefix='d', withdirs=True)",
    "[fs.find(B + '/d', prefix=start, withdirs=True) for start in ('b', 'e', 'e/f', 'no')]",
    "fs.find(B + '/d', prefix='e', withdirs=True, maxdepth=1)",
    "fs.cat_file(B + '/d.txt', None, 1, 3), fs.cat_file(B + '/d.txt', None, start=2)",
    "list(fs.walk(B)), list(fs.walk(B + '/d', maxdepth=1))",
    *(
        f"fs.glob(B + '/{pattern}')"
        for pattern in ("*", "*/", "d*", "d/**", "**/*.txt", "*/*", "d/[bc].*", "no*", "d", "*/**")
    ),
    "fs.expand_path([B + '/d*', B + '/no']), fs.expand_path(B + '/d', recursive=True)",
    "fs.expand_path(B + '/no*')",
    "fs.unstrip_protocol(B + '/a'), fs.protocol, fs.checksum(B + '/a')",
    "fs.cat(B + '/a'), fs.cat([B + '/a']), fs.cat(B + '/d/*.*'), fs.cat('/' + B + '/no')",
    "fs.cat([B + '/a', B + '/no'], on_error='omit')",
    "fs.cat_file(B + '/odd name+#?%20é')",
    "[fs.cat_file(B + '/d.txt', start=s, end=e) for s, e in [(1, 3), (-2, None), (1, -1), (2, 9)]]",
    "fs.cat_file(B + '/d')",
    "fs.cat_ranges([B + '/d.txt', B + '/de/i'], [1, 0], [3, 2])",
    "fs.head(B + '/d.txt', 2), fs.tail(B + '/d.txt', 2), fs.sizes([B + '/a', B + '/d.txt'])",
    "fs.open(B + '/no')",
    "fs.modified(B + '/d')",
    "fs.mkdir(B)",
    "fs.makedirs(B, exist_ok=True), fs.mkdir(B + '/new'), fs.exists(B + '/new')",
    "fs.makedirs(B + '/d')",
    "fs.rmdir(B + '/d')",
    "fs.rmdir(B + '/no')",
    "fs.anon, fs.key, fs.secret, fs.token, fs.requester_pays, fs.use_ssl, fs.version_aware",
    "fs.client_kwargs, fs.config_kwargs, fs.s3_additional_kwargs, fs.default_block_size",
    "fs.s3.meta.endpoint_url, fs.connect().meta.region_name",
    "sync(fs.loop, fs.set_session).meta.endpoint_url",
    "sync(fs.loop, fs.s3.head_object, Bucket=B, Key='a')['ETag']",
    "fs.call_s3('head_object', {'Bucket': B}, Key='a')['ContentLength']",
    "fs.call_s3('head_object', Bucket=B, Key='no')",
    "fs.ls(B, versions=False), fs.info(B + '/a', version_id=None)['size']",
    "fs.is_bucket_versioned(B), fs.list_multipart_uploads(B), fs.get_tags(B + '/a')",
    "fs.get_tags(B + '/no')",
    "list(fs.walk(B + '/no')), list(fs.walk(B + '/no', detail=True))",
    "fs.open(B + '/a', default_cache='none').read(length=1), fs.open(B + '/a').seek(1.0)",
    "fs.open(B + '/a', 'r').buffer.path, fs.open(B + '/a').s3 is fs",
    "fs.put_tags(B + '/a', {}, mode='x')",
    "fs.open(B + '/d.txt', size=2).read(), fs.open(B + '/d.txt', 'r', size=3).read()",
    "fs.open(B + '/d.txt', size=2).seek(0, 2), fs.open(B + '/d.txt', size=2).readlines()",
    *(
        f"[(f.read(1), {expression}) for f in [fs.open(B + '/d/b.txt', block_size=2**23)]]"
        for expression in (
            "f.bucket, f.key, f.path, f.full_name, f.size, f.blocksize, f.loc, f.version_id",
            "f.details['size'], f.details['ETag'], f.info()['name'], f.metadata(), f.getxattr('x')",
            "f.readuntil(b'.'), f.tell(), f.mode, f.url().partition('?')[0]",
        )
    ),
]
CHANGES = [
    "fs.touch(B + '/a')",
    "fs.touch(B + '/new/')",
    "fs.pipe(B + '/x', 'é')",
    "fs.touch(B + '/a', truncate=False)",
    "fs.pipe({B + '/x': b'1', B + '/y/z': b'2'})",
    "fs.pipe_file(B + '/x', b'1', mode='create')",
    "fs.write_text(B + '/t', 'text')",
    "fs.rm(B + '/no')",
    "fs.pipe_file(B + '/x', b'1')['ETag'], fs.touch(B + '/y')['ETag']",
    "fs.put_tags(B + '/a', {'k': 'v'}), fs.put_tags(B + '/a', {'l': 'w'}, 'm'), "
    "fs.get_tags(B + '/a')",
    "fs.setxattr(B + '/a', my_key='1', b='2'), fs.setxattr(B + '/a', b=None), "
    "fs.metadata(B + '/a')",
    "fs.pipe_file(B + '/x', bytes(5 << 20))['ETag'], "
    "fs.merge(B + '/a', [B + '/x', B + '/d.txt']), fs.size(B + '/a')",
    "fs.call_s3('delete_object', Bucket=B, Key='a') and fs.exists(B + '/a')",
    "fs.make_bucket_versioned(B) and fs.is_bucket_versioned(B)",
    "fs.cp_file(B + '/a', B + '/x', preserve_etag=False)",
    *(
        f"fs.setxattr(B + '/a', old='1'), fs.copy(B + '/a', B + '/{name}', Metadata=dict(new='2'), "
        f"MetadataDirective='{directive}') and None, fs.metadata(B + '/{name}')"
        for name, directive in [("a", "REPLACE"), ("x", "REPLACE"), ("x", "COPY")]
    ),
    "fs.pipe(B + '/x', bytes(6 << 20)) and None, fs.merge(B + '/y', [B + '/x', B + '/a']), "
    "fs.cp_file(B + '/y', B + '/z', preserve_etag=True), fs.info(B + '/z')['ETag']",
    "fs.rm(B + '/no', recursive=True)",
    "fs.rm(B + '/d')",
    "fs.rm(B + '/d', recursive=True)",
    "fs.rm(B + '/d*')",
    "fs.rm([B + '/d*', B + '/a'], recursive=True)",
    "fs.rm_file(B + '/no')",
    "fs.copy(B + '/no', B + '/x')",
    "fs.copy(B + '/d/*.txt', B + '/x')",
    *(
        f"fs.{call}(B + '/{source}', B + '/{target}', recursive={source != 'a'})"
        # s3fs cannot move a directory.
        for call, source in [("copy", "a"), ("copy", "d"), ("copy", "d/"), ("mv", "a")]
        for target in ("new", "new/", "de")
    ),
    "fs.get(B + '/no', L + '/x')",
    *(
        f"fs.get(B + '/{source}', L + '/{target}', recursive=True)"
        for source in ("a", "d", "d/", "d/*")
        for target in ("new", "up")
    ),
    *(
        f"fs.put(L + '/{source}', B + '/{target}', recursive=True)"
        for source in ("up", "up/", "up/x.html")
        for target in ("new", "de")
    ),
]


@pytest.fixture(scope="module")
def both(minio_server):
    options = {
        "key": ACCESS_KEY,
        "secret": SECRET_KEY,
        "client_kwargs": {"endpoint_url": minio_server.endpoint, "verify": minio_server.ca_bundle},
        "use_listings_cache": False,
    }
    return s3fs.S3FileSystem(**options), S3FileSystem(**options)


def new_tree(server, fs):
    bucket = server.new_bucket()
    fs.pipe({f"{bucket}/{name}": name.encode() for name in TREE})
    return bucket


@pytest.fixture(scope="module")
def bucket(minio_server, both):
    return new_tree(minio_server, both[1])


def outcome(call, **names):
    try:
        return eval(call, names | {"sync": sync})
    except (OSError, ValueError) as error:
        kinds = (FileNotFoundError, FileExistsError, IsADirectoryError, ValueError, OSError)
        return next(kind for kind in kinds if isinstance(error, kind))


@pytest.mark.parametrize("call", CALLS)
def test_same_answer(both, bucket, call):
    theirs, ours = (outcome(call, fs=fs, B=bucket) for fs in both)
    assert ours == theirs


@pytest.mark.parametrize("call", CHANGES)
def test_same_effect(minio_server, both, tmp_path, call):
    effects = []
    for index, fs in enumerate(both):
        bucket, local = new_tree(minio_server, both[1]), tmp_path / str(index)
        (local / "up/sub").mkdir(parents=True)
        (local / "up/x.html").write_text("x")
        (local / "up/sub/y").write_text("y")
        result = outcome(call, fs=fs, B=bucket, L=str(local))
        objects = both[1].cat(bucket, recursive=True)
        effects.append(
            (
                result if isinstance(result, type | tuple | bool) else None,
                {path.removeprefix(bucket): data for path, data in objects.items()},
                sorted(os.path.relpath(path, local) for path in local.rglob("*")),
            )
        )
    assert effects[1] == effects[0]


def test_same_info(both, bucket):
    for path in (f"{bucket}/a", f"{bucket}/d"):
        theirs, ours = (fs.info(path) for fs in both)
        assert {key: ours[key] for key in theirs} == theirs
    listings = (fs.ls(bucket, detail=True) for fs in both)
    for theirs, ours in zip(*listings, strict=True):
        if "LastModified" in theirs:  # s3fs has milliseconds in a listing, and none in `info`
            theirs["LastModified"] = theirs["LastModified"].replace(microsecond=0)
        assert {key: ours[key] for key in theirs} == theirs
