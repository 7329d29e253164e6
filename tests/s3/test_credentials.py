"""Credentials and settings come from where boto3 finds them, and are refreshed when they expire."""

import json
import os
import sys

import boto3
import pytest

import keelfs
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import MIB, content, run_python

# Counts its runs in a file, fails the first few, and gives a new token each time.
PROVIDER = """
import json, sys
with open(sys.argv[1], "a") as runs:
    runs.write("x")
    run = runs.tell()
if run <= int(sys.argv[2]):
    sys.exit("too many requests")
keys = {"AccessKeyId": "process", "SecretAccessKey": "secret", "SessionToken": f"token-{run}"}
print(json.dumps({"Version": 1, "Expiration": "2999-01-01T00:00:00Z", **keys}))
"""


@pytest.fixture
def provider(aws_files, tmp_path):
    def install(failures=0):
        command = f"{sys.executable} -I -S {tmp_path}/provider.py {tmp_path}/runs {failures}"
        aws_files(**{"provider.py": PROVIDER}, config=f"[default]\ncredential_process = {command}")
        return lambda: len((tmp_path / "runs").read_text())

    return install


def profile(name, key):
    return f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = secret\n"


def signer(wire, **settings):
    """The access key and the region that a new client signs with."""
    keelfs.Client(endpoint_url=wire.relay.server.endpoint, **settings).write_bytes(wire / "a", b"")
    call = wire.relay.calls[-1]
    return call.headers["authorization"].partition("=")[2].partition("/")[0], call.region


def test_the_order_of_keys_and_regions(moto_wire, aws_files, monkeypatch):
    aws_files(
        credentials=profile("default", "from-file") + profile("team", "from-team"),
        config="[profile team]\nregion = eu-north-1",
    )
    assert signer(moto_wire) == ("from-file", "us-east-1")
    monkeypatch.setenv("AWS_PROFILE", "team")
    assert signer(moto_wire) == ("from-team", "eu-north-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-2")
    assert signer(moto_wire) == ("from-variable", "eu-west-2")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    assert signer(moto_wire, profile="team") == ("from-team", "eu-west-3")
    given = {"access_key": "given", "secret_key": "secret", "region": "sa-east-1"}
    assert signer(moto_wire, **given) == ("given", "sa-east-1")


@pytest.mark.parametrize("region", [None, "eu-west-2"])
@pytest.mark.parametrize("own_session", [False, True])
def test_a_role_is_assumed_in_the_clients_region(
    moto_wire, aws_files, monkeypatch, region, own_session
):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", moto_wire.relay.server.endpoint)
    role = "role_arn = arn:aws:iam::123456789012:role/train\nsource_profile = base"
    aws_files(credentials=profile("base", "base"), config=f"[profile role]\n{role}")
    given = {"session": boto3.Session(profile_name="role")} if own_session else {"profile": "role"}
    assert signer(moto_wire, region=region, **given)[0].startswith("ASIA")
    assert f"/{region or 'us-east-1'}/sts/" in moto_wire.relay.calls[0].headers["authorization"]


def test_the_endpoint_for_s3_wins_over_the_general_one(moto_wire, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto_wire.relay.server.endpoint)
    assert keelfs.Client().read_bytes(moto_wire.put("a", b"1")) == b"1"


def test_anonymous_needs_no_keys_and_sends_none(moto_wire, aws_files):
    url = moto_wire.put("a", b"public", ACL="public-read")
    client = keelfs.Client(endpoint_url=moto_wire.relay.server.endpoint, anonymous=True)
    assert client.read_bytes(url) == b"public"
    assert "authorization" not in moto_wire.relay.calls[-1].headers


def test_a_token_that_expires_during_an_upload(wire, provider):
    runs, data = provider(), content(9 * MIB)

    def expired(call):
        return call.headers["x-amz-security-token"] == "token-1" and "uploadId" in call.query

    wire.relay.always(faults.expired_token, where=expired)
    wire.relay.always(lambda call: call.forward(resign=True))
    keelfs.Client(endpoint_url=wire.relay.server.endpoint).write_bytes(wire / "a", data)
    assert wire.get("a") == data
    assert runs() == 2  # the parts that were refused share one refresh


def test_keys_that_were_rotated_in_their_file_are_read_again(moto_wire, aws_files):
    aws_files(credentials=profile("default", "old"))
    client = keelfs.Client(endpoint_url=moto_wire.relay.server.endpoint)
    client.write_bytes(moto_wire / "a", b"1")
    aws_files(credentials=profile("default", "new"))
    moto_wire.relay.always(
        faults.expired_token, where=lambda call: "=old/" in call.headers["authorization"]
    )
    assert client.stat(moto_wire / "a", fresh=True).size == 1


def test_fetching_is_retried_and_forked_workers_inherit_the_result(moto_wire, provider):
    runs, url = provider(failures=2), moto_wire.put("a", b"data")
    program = """
        import multiprocessing, sys, keelfs
        keelfs.configure(endpoint_url=sys.argv[2])
        def read(url):
            return keelfs.read_bytes(url).decode()
        read(sys.argv[1])
        with multiprocessing.get_context("fork").Pool(6) as pool:
            print(*pool.map(read, [sys.argv[1]] * 12, 1))
    """
    output, _ = run_python(program, url, moto_wire.relay.server.endpoint)
    assert output.split() == ["data"] * 12
    assert runs() == 3


@pytest.mark.parametrize(
    "config",
    [
        "",
        "credential_process = /no/such/program",
        "credential_process = echo not json",
        "role_arn = arn:aws:iam::123456789012:role/r\nweb_identity_token_file = /no/such/token",
    ],
    ids=["none", "missing program", "bad output", "missing token"],
)
def test_unusable_credentials_are_not_a_missing_file(moto_wire, aws_files, monkeypatch, config):
    monkeypatch.setattr("keelfs.filesystems.object_store.credentials._ATTEMPTS", 1)
    aws_files(config=f"[default]\n{config}")
    with pytest.raises(PermissionError, match="No usable AWS credentials") as error:
        keelfs.Client(endpoint_url=moto_wire.relay.server.endpoint).exists(moto_wire / "a")
    assert error.value.filename == moto_wire / "a"
    assert not moto_wire.relay.calls


def test_a_proxy_is_used_unless_the_host_is_exempt(moto_place, monkeypatch, dead_end):
    monkeypatch.setenv("http_proxy", dead_end)
    with pytest.raises(ConnectionRefusedError):
        keelfs.Client(**moto_place.settings, max_attempts=1).exists(moto_place / "a")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert not keelfs.Client(**moto_place.settings).exists(moto_place / "a")


@pytest.mark.heavy
def test_the_ca_bundle_variable(minio_place, monkeypatch):
    for name, value in minio_place.server.environ.items():
        monkeypatch.setitem(os.environ, name, value)
    assert keelfs.Client().listdir(minio_place.url) == []


@pytest.mark.heavy
def test_a_bucket_that_allows_only_get_and_put(minio_place, tmp_path):
    import boto3

    server, bucket = minio_place.server, minio_place.url.removeprefix("s3://")
    statement = {
        "Effect": "Allow",
        "Action": ["s3:GetObject", "s3:PutObject"],
        "Resource": [f"arn:aws:s3:::{bucket}/*"],
    }
    sts = boto3.client("sts", endpoint_url=server.endpoint, verify=server.ca_bundle)
    keys = sts.assume_role(
        RoleArn="arn:minio:iam:::role/any",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )["Credentials"]
    limited = {
        "access_key": keys["AccessKeyId"],
        "secret_key": keys["SecretAccessKey"],
        "session_token": keys["SessionToken"],
    }
    check_get_and_put(keelfs.Client(**server.settings | limited), minio_place, tmp_path)


def test_get_and_put_where_a_missing_key_is_forbidden(moto_wire, tmp_path):
    def as_aws(call):
        listing = call.operation.startswith(("List", "Delete", "Abort")) or not call.key
        reply = faults.denied(call) if listing else call.forward()
        return faults.denied(call) if reply.status == 404 else reply

    moto_wire.relay.always(as_aws)
    check_get_and_put(moto_wire.client, moto_wire, tmp_path)
    with pytest.raises(PermissionError):  # it cannot be known
        moto_wire.client.exists(moto_wire / "missing")


def check_get_and_put(client, place, directory):
    with pytest.raises(PermissionError):
        client.listdir(place.url)
    client.makedirs(place / "d")
    large = content(8 * MIB + 1)
    for name, data in {"d/empty": b"", "d/small": b"data", "d/large": large}.items():
        with client.open(place / name, "xb") as file:
            file.write(data)
        assert client.read_bytes(place / name) == data
        assert client.stat(place / name, fresh=True).size == len(data)
    with pytest.raises(FileExistsError):
        client.open(place / "d/small", "x")
    for line in ("one", "two"):
        with client.open(place / "log", "a") as file:
            file.write(line)
    client.copy(place / "log", place / "copy")
    client.copy(place / "copy", directory / "local")
    client.copy(directory / "local", place / "back")
    assert client.read_bytes(place / "back") == b"onetwo"
    with pytest.raises(PermissionError):
        client.remove(place / "back")
