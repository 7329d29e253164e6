"""The same calls through s3fs and through keelfs, on one versioned bucket of MinIO."""

import gzip
import pickle

import fsspec
import pytest
import s3fs

from keelfs.fsspec import S3FileSystem
from tests.fsspec_face.test_s3fs_parity_heavy import outcome
from tests.support.environment import ACCESS_KEY, SECRET_KEY

# `P` is a path, `V` the id of its old version, and `Q` the path with that id in it.
CALLS = [
    "fs.cat_file(P, version_id=V), fs.cat_file(Q), fs.cat_file(Q, start=1, end=2), fs.cat_file(P)",
    "fs.cat_ranges([Q, P], [0, 0], [2, 2]), fs.head(Q, 2), fs.read_text(Q)",
    "fs.exists(Q), fs.isfile(Q), fs.isdir(Q), fs.size(Q), fs.checksum(Q), fs.split_path(Q)",
    "dict(fs.info(Q)).keys() >= {'VersionId'}, fs.version_aware",
    *(
        f"[fs.info({given})[key] for key in ('name', 'size', 'ETag', 'VersionId', 'ContentType')]"
        for given in ("Q", "P", "P, version_id=V")
    ),
    "fs.modified(P, version_id=V), fs.metadata(Q), fs.get_tags(Q), fs.getxattr(Q, 'age')",
    "[(f.read(), f.version_id, f.size, f.key) for f in (fs.open(Q), fs.open(P, version_id=V))]",
    "fs.open(P).version_id, fs.open(Q, 'r').read(), fs.open(Q).details['VersionId']",
    "fs.open(Q).metadata(), pickle.loads(pickle.dumps(fs.open(Q))).read()",
    "fs.open(B + '/z.gz', version_id=Z, compression='infer').read()",
    "fs.open(Q, version_id=Z)",
    "fs.info(Q, version_id=Z)",
    "fs.cat_file(P, version_id=Z)",
    "fs.exists(P + '?versionId=' + Z), fs.exists(B + '/d/gone')",
    "fs.open(B + '/d/gone')",
    "fs.object_version_info(P), fs.object_version_info(B + '/d/gone')",
    "sorted(fs.ls(B + '/d', versions=True)), fs.ls(B + '/d'), fs.find(B)",
    "sorted(fs.ls(B, versions=True, detail=True), key=lambda entry: entry['name'])",
    "fs.ls(B + '/no', versions=True)",
    "[entry['VersionId'] for entry in fs.ls(B + '/d', detail=True)]",
    "'versionId=' + V in fs.url(Q), fs._get_kwargs_from_urls('s3://' + Q)",
    "fs.get_file(Q, L), read(L), fs.get_file(P, L, version_id=V), read(L)",
    "fs.cat_file(P, V), fs.cat_file(P, V, 1), fs.cat_file(P, V, 1, 2), fs.modified(P, V)",
    "fs.cp_file(Q, O + '/2', MetadataDirective='REPLACE'), fs.cat(O + '/2'), fs.metadata(O + '/2')",
    "fs.cp_file(Q, O + '/1'), fs.cat_file(O + '/1'), fs.metadata(O + '/1').get('age')",
]


@pytest.fixture(scope="module")
def options(minio_server):
    client = {"endpoint_url": minio_server.endpoint, "verify": minio_server.ca_bundle}
    return {"key": ACCESS_KEY, "secret": SECRET_KEY, "client_kwargs": client}


@pytest.fixture(scope="module")
def both(options):
    kinds = s3fs.S3FileSystem, S3FileSystem
    return [kind(**options, version_aware=True, use_listings_cache=False) for kind in kinds]


@pytest.fixture(scope="module")
def names(minio_server, both):
    fs, bucket, other = both[0], minio_server.new_bucket(), minio_server.new_bucket()
    for each in (bucket, other):
        fs.make_bucket_versioned(each)
    path = f"{bucket}/d/a"
    old = fs.pipe_file(path, b"old", Metadata={"age": "9"}, ContentType="text/old")["VersionId"]
    packed = fs.pipe_file(f"{bucket}/z.gz", gzip.compress(b"old"))["VersionId"]
    fs.pipe({f"{bucket}/{name}": b"newer" for name in ("d/a", "d/ab", "d/gone", "z.gz")})
    fs.rm_file(f"{bucket}/d/gone")
    return {
        "B": bucket,
        "O": other,
        "P": path,
        "V": old,
        "Z": packed,
        "Q": f"{path}?versionId={old}",
    }


@pytest.mark.parametrize("call", CALLS)
def test_same_answer(both, names, tmp_path, call):
    names = names | {"L": str(tmp_path / "file"), "pickle": pickle}
    theirs, ours = (
        outcome(call, fs=fs, read=fsspec.filesystem("file").cat, **names) for fs in both
    )
    assert ours == theirs


def test_files_know_their_versions_and_outlive_a_rewrite(both, names):
    for index, fs in enumerate(both):
        path, writers, readers = f"{names['O']}/written{index}", [], []
        for data in (b"1" * (1 << 20), b"2"):
            with fs.open(path, "wb") as file:
                file.write(data)
            writers.append(file)
            readers.append(fs.open(path))
        ids = [each["VersionId"] for each in fs.object_version_info(path)][::-1]
        assert [file.version_id for file in writers] == ids
        assert [(file.version_id, len(file.read())) for file in readers] == [
            (ids[0], 1 << 20),
            (ids[1], 1),
        ]


def test_a_url_with_an_id_makes_the_filesystem_version_aware(options, names):
    with fsspec.open("keel+s3://" + names["Q"], **options) as file:
        assert file.read() == b"old"
    plain = S3FileSystem(**options)
    assert plain.cat_file(names["P"], version_id=names["V"]) == b"old"
    assert not plain.exists(names["Q"])


def test_bulk_calls_take_versions(both, names, tmp_path):
    fs, path, old = pickle.loads(pickle.dumps(both[1])), names["P"], names["Q"]
    assert fs.cat(old) == b"old" and fs.cat([old, path]) == {old: b"old", path: b"newer"}
    assert sorted(fs.cat(fs.ls(path, versions=True)).values()) == [b"newer", b"old"]
    fs.get(old, f"{tmp_path}/")
    fs.get(old, named := tmp_path / "a?versionId=1")
    assert named.read_bytes() == b"old" and names["B"] in fs.ls("", versions=True)
    fs.copy(old, copy := names["O"] + "/copy")
    assert (tmp_path / "a").read_bytes() == fs.cat(copy) == b"old"
    first = fs.info(copy)["VersionId"]
    fs.pipe(copy, b"mistake")
    fs.copy(f"{copy}?versionId={first}", copy)
    assert fs.cat(copy) == b"old"


@pytest.mark.parametrize(
    "call",
    [
        *("rm(Q)", "rm(Q, recursive=True)", "rm_file(Q)", "mv(Q, O + '/moved')", "touch(Q)"),
        *("pipe(Q, b'')", "open(Q, 'wb')", "cp_file(P + 'b', Q)", "merge(Q, [P])"),
        "setxattr(Q, age='1')",
    ],
)
def test_a_path_with_an_id_changes_nothing(both, names, call):
    before = both[0].object_version_info(names["B"])
    assert outcome(f"fs.{call}", fs=both[1], **names) in (OSError, ValueError)
    assert both[0].object_version_info(names["B"]) == before
    assert both[1].cat(names["P"]) == b"newer"
