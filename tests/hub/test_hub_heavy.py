import json
import random
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import HfApi, constants, hf_hub_download

import keelfs
from keelfs import tasks, tensors
from tests.hub.hub_server import Hub
from tests.web.web_server import web_server

MIB = 1 << 20
DATA = random.Random(0).randbytes(20 * MIB)
FILES = {"big.bin": DATA, "a.txt": b"small", "empty": b"", "d/e/f": b"deep", "d/x y#?%.txt": b"odd"}
REPO = "hf://org/repo"


def loopback_only(host, *args, look_up=socket.getaddrinfo, **options):
    assert host == "127.0.0.1"
    return look_up(host, *args, **options)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    with web_server() as site, web_server() as storage:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, site.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", site.url)
        hub = Hub(site, storage)
        hub.push("org/repo", FILES)
        yield hub


@pytest.fixture
def client(hub):
    return keelfs.Client()


def test_versions_are_the_commits_that_changed_a_file(hub, client, tmp_path):
    url, first = f"{REPO}/a.txt", hub.branches["org/repo", "main"]
    changes = [{"other": b""}, {"a.txt": b"new"}, {"a.txt": None}, {"a.txt": b"new"}, {"x": b""}]
    commits = [hub.push("org/repo", files) for files in changes]
    assert [c.commit_id for c in HfApi(hub.url).list_repo_commits("org/repo")][:5] == commits[::-1]
    found = [(each.version_id, each.size, each.is_current) for each in client.versions(url)]
    assert found == [(commits[3], 3, True), (commits[1], 3, False), (first, 5, False)]
    assert client.read_bytes(url, version_id=first) == b"small"
    assert client.read_bytes(url) == b"new"
    assert client.stat(url, version_id=first).version_id == first
    with pytest.raises(FileNotFoundError):
        client.read_bytes(url, version_id=commits[2])
    with pytest.raises(OSError, match="40 digits"):
        client.read_bytes(url, version_id="../main")
    client.copy(url, url, version_id=first, overwrite=True)
    assert client.read_bytes(url) == b"small"


def test_a_whole_model_is_loaded_at_a_commit(hub, client):
    def push(value):
        index = {"weight_map": {"w": "model-00001-of-00001.safetensors"}}
        shard = safetensors.numpy.save({"w": np.array([value])})
        files = {"model.safetensors.index.json": json.dumps(index).encode()}
        return hub.push("org/repo", files | {index["weight_map"]["w"]: shard})

    old, new = push(1), push(2)
    for url in (REPO, f"{REPO}/", f"{REPO}@{old}", f"{REPO}@{new}/model.safetensors.index.json"):
        assert tensors.load(url, version_id=old, client=client)["w"] == [1]


def test_the_hubs_own_client_agrees_with_the_test_server(hub, tmp_path):
    assert sorted(HfApi(hub.url).list_repo_files("org/repo")) == sorted(FILES)
    for name in ("big.bin", "a.txt"):
        path = hf_hub_download("org/repo", name, endpoint=hub.url, cache_dir=tmp_path)
        assert keelfs.read_bytes(path) == FILES[name]


def test_files_are_listed_and_read(client):
    assert client.listdir(REPO) == ["a.txt", "big.bin", "d", "empty"]
    assert client.glob(f"{REPO}/**/*.txt") == [f"{REPO}/a.txt", f"{REPO}/d/x y#?%.txt"]
    for name, data in FILES.items():
        assert client.read_bytes(f"{REPO}/{name}") == data
        assert client.read_bytes(f"{REPO}/{name}", -3) == data[-3:]
    for info in client.scandir(REPO):
        assert client.stat(info.url, fresh=True) == info
    assert client.isdir(f"{REPO}/d/e")
    assert not client.exists(f"{REPO}/d/none")
    with pytest.raises(NotADirectoryError):
        client.listdir(f"{REPO}/a.txt")
    with pytest.raises(IsADirectoryError):
        client.read_bytes(f"{REPO}/d")


def test_a_large_read_asks_the_hub_once(client, hub):
    assert client.read_bytes(f"{REPO}/big.bin") == DATA
    assert (len(hub.site.seen), len(hub.storage.seen) > 4) == (1, True)


def test_a_large_copy_asks_the_hub_twice_at_most(client, hub, tmp_path):
    client.copy(f"{REPO}/big.bin", tmp_path / "big")
    assert (tmp_path / "big").read_bytes() == DATA
    assert len(hub.site.seen) <= 2


def test_a_second_sync_moves_no_body(client, hub, tmp_path):
    client.sync(REPO, tmp_path / "copy")
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in FILES} == FILES
    hub.push("org/repo", {"a.txt": b"SMALL"})
    assert client.sync(REPO, tmp_path / "copy").copied == 1
    assert (tmp_path / "copy/a.txt").read_bytes() == b"SMALL"


@pytest.mark.parametrize("revision", ["v1", "refs/pr/3", "refs/convert/parquet", "my%2Fbranch"])
def test_revisions_of_data_sets(client, hub, revision):
    hub.push("datasets/org/set", {"f": b"main"})
    commit = hub.push("datasets/org/set", {"f": b"other"}, revision.replace("%2F", "/"))
    assert client.read_bytes("hf://datasets/org/set/f") == b"main"
    for name in (revision, commit):
        assert client.read_many(client.glob(f"hf://datasets/org/set@{name}/*")) == [b"other"]


def test_a_handle_keeps_its_commit_and_a_new_read_sees_the_next(client, hub):
    with client.open(f"{REPO}/big.bin", "rb") as file:
        hub.push("org/repo", {"big.bin": DATA[::-1]})
        assert client.read_bytes(f"{REPO}/big.bin", 0, 9) == DATA[::-1][:9]
        hub.storage.faults = [403]  # the signed URL has expired
        assert file.read() == DATA


def test_a_model_is_sliced_at_one_commit(client, hub):
    def model(value):
        weights = {name: np.full((1000, 1000), value, "f4") for name in "ab"}
        index = {"weight_map": {name: f"{name}.safetensors" for name in weights}}
        shards = {f"{n}.safetensors": safetensors.numpy.save({n: w}) for n, w in weights.items()}
        return shards | {"model.safetensors.index.json": json.dumps(index).encode()}

    hub.push("org/repo", model(1))
    hub.tokens["org/repo"] = "secret"
    client.configure(REPO, backend_options={"token": "secret"})
    with tensors.open(REPO, client=client) as opened:
        assert opened["a"][500].tolist() == [1] * 1000
        hub.push("org/repo", model(2))
        assert opened["b"][500].tolist() == [1] * 1000
    assert client.stats()["bytes_read"] < MIB
    assert tensors.load(REPO, client=client)["b"].min() == 2


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(client, hub, source, monkeypatch, tmp_path):
    hub.tokens["org/repo"] = "secret"
    with pytest.raises(FileNotFoundError, match="private"):
        keelfs.Client().read_bytes(f"{REPO}/a.txt")
    if source == "file":
        (tmp_path / "token").write_text("secret\n")
    else:
        monkeypatch.setenv("HF_TOKEN", "secret")
    assert client.read_many([f"{REPO}/big.bin", f"{REPO}/a.txt"]) == [DATA, b"small"]
    assert {headers["Authorization"] for _, headers in hub.storage.seen} == {None}
    assert not keelfs.Client(backend_options={"token": False}).exists(f"{REPO}/a.txt")


def test_failures_are_retried_or_named(client, hub):
    hub.site.faults, hub.storage.faults = [429, 503], ["cut", 500]
    assert client.read_bytes(f"{REPO}/big.bin") == DATA
    with pytest.raises(FileNotFoundError, match="no such revision"):
        client.listdir(f"{REPO}@none")
    with pytest.raises(keelfs.InvalidURLError, match="owner/repository"):
        client.listdir("hf://gpt2")
    with pytest.raises(FileNotFoundError):
        client.read_bytes(f"{REPO}/../repo/a.txt")
    hub.site.faults = [403]
    with pytest.raises(PermissionError):
        client.exists(f"{REPO}/a.txt")


def test_files_are_written_copied_and_removed(client):
    written = client.write_bytes(f"{REPO}/new/one", b"one")
    assert client.read_bytes(f"{REPO}/new/one", if_version=written.version) == b"one"
    client.copy(f"{REPO}/new/one", f"{REPO}/new/two")
    client.remove(f"{REPO}/new/one")
    assert client.read_many(client.glob(f"{REPO}/new/*")) == [b"one"]
    client.rmtree(f"{REPO}/d")
    assert client.listdir(REPO) == ["a.txt", "big.bin", "empty", "new"]


def test_a_tree_asks_once_for_each_file(client, hub, tmp_path):
    client.copytree(REPO, tmp_path / "copy")
    assert sum("big.bin" in path for path, _ in hub.site.seen) == 1


@pytest.mark.parametrize("call", ["copytree", "sync", "local", "to the hub"])
def test_a_tree_is_of_one_commit_though_the_branch_moves(hub, tmp_path, call):
    old, new = ({f"m/{name}": data for name in "abcd"} for data in (b"old", b"new"))
    hub.push("org/repo", old)
    client, moves = keelfs.Client(concurrency=1, cache_dir=tmp_path), [new | {"m/d": None}]

    def move(done, total):
        if moves and done:
            hub.push("org/repo", moves.pop())

    target = f"{REPO}/copy" if call == "to the hub" else tmp_path / "copy"
    if call == "local":
        target = client.local(f"{REPO}/m", progress=move)
    else:
        (client.sync if call == "sync" else client.copytree)(f"{REPO}/m", target, progress=move)
    found = {info.name: client.read_bytes(info.url) for info in client.find(target)}
    assert not moves
    assert found in (dict.fromkeys("abcd", b"old"), dict.fromkeys("abc", b"new"))


def test_a_listing_stays_on_the_hub_that_was_asked(client, hub):
    hub.link = lambda target: hub.storage.url + target
    assert client.listdir(REPO) == ["a.txt", "big.bin", "d", "empty"]
    assert not hub.storage.seen


@pytest.mark.parametrize("new_link", [False, True])
def test_a_listing_that_goes_round_fails(client, hub, new_link):
    hub.link = lambda target: f"{hub.url}/?cursor=0&n={new_link and len(hub.site.seen)}"
    with pytest.raises(OSError, match="does not advance"):
        client.listdir(REPO)


def test_a_hub_that_stores_large_files_itself(client, hub):
    hub.storage = hub.site
    assert client.read_bytes(f"{REPO}/big.bin", 5, 50) == DATA[5:50]


def test_a_missing_repository_is_no_bad_token(client, hub):
    assert not client.exists("hf://org/none")
    hub.site.faults = [
        (401, b"", {"X-Error-Message": "Invalid credentials in Authorization header"})
    ]
    with pytest.raises(PermissionError, match="Invalid credentials"):
        client.exists(f"{REPO}/a.txt")


def test_the_time_that_a_rate_limit_names_is_waited(client, hub, monkeypatch):
    waits = []
    monkeypatch.setattr(tasks, "sleep", lambda s, sleep=tasks.sleep: waits.append(s) or sleep(0))
    hub.site.faults = [(429, b"", {"RateLimit": '"api";r=0;t=17'})]
    assert client.isdir(REPO)
    assert 17 <= max(waits) < 18


def test_a_tree_is_written_and_removed_one_commit_at_a_time(client, tmp_path):
    client.write_many({tmp_path / "tree" / name: b"1" for name in "abcdef"})
    client.copytree(tmp_path / "tree", f"{REPO}/tree")
    assert client.listdir(f"{REPO}/tree") == list("abcdef")
    client.rmtree(f"{REPO}/tree")
    assert not client.exists(f"{REPO}/tree")


def test_a_bucket_is_listed_read_and_emptied(client, hub):
    url = "hf://buckets/org/bucket"
    client.configure(backend_options={"token": "secret"})
    hub.bucket |= {"a": b"one", "d/b c": b"two"}
    assert [info.url for info in client.find(url)] == [f"{url}/a", f"{url}/d/b c"]
    assert client.read_bytes(f"{url}/d/b c") == b"two"
    hub.bucket["d/b c"] = b"TWO"  # an upload keeps the time of the local file
    assert client.read_bytes(f"{url}/d/b c") == b"TWO"
    client.rmtree(f"{url}/d")
    assert list(hub.bucket) == ["a"]
    assert {headers["Authorization"] for _, headers in hub.storage.seen} == {None}


def test_without_the_library_the_error_names_the_extra():
    code = "import sys, keelfs; sys.modules['huggingface_hub'] = None; keelfs.stat('hf://a/b')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert b"keelfs[hf]" in done.stderr.splitlines()[-1]
