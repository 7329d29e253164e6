"""A wrong bucket, key, endpoint or certificate: one error that names the cause, and no secret."""

import errno
import logging
import traceback

import pytest

import keelfs
from tests.support import fault_kinds as faults
from tests.support.environment import SECRET_KEY

TOKEN = "very-secret-token"


def write_stream(client, url):
    with client.open(url, "w") as file:
        file.write("text")


CALLS = {
    "read": keelfs.Client.read_bytes,
    "open": keelfs.Client.open,
    "exists": keelfs.Client.exists,
    "listdir": keelfs.Client.listdir,
    "glob": lambda client, url: client.glob(url + "*"),
    "write": lambda client, url: client.write_bytes(url, b"1"),
    "stream": write_stream,
    "makedirs": keelfs.Client.makedirs,
    "remove": keelfs.Client.remove,
    "rmtree": keelfs.Client.rmtree,
}


@pytest.fixture
def fails(caplog):
    """Checks that calls raise one kind of error, and that no secret shows anywhere."""

    def check(client, url, kind, reason, calls=CALLS, secrets=()):
        shown = [repr(client), repr(client.settings())]
        for name in calls:
            with (
                caplog.at_level(logging.DEBUG, "keelfs"),
                pytest.raises(kind, match=reason) as error,
            ):
                CALLS[name](client, url)
            if isinstance(error.value, OSError):
                assert url.startswith(error.value.filename.rstrip("/")), name
            shown += [repr(error.value), *traceback.format_exception(error.value, limit=0)]
        for secret in (SECRET_KEY, TOKEN, *secrets):
            assert secret not in "".join(shown) + caplog.text

    return check


def test_a_missing_bucket(s3_place, fails):
    fails(s3_place.client, "s3://no-such-bucket/a", keelfs.NoSuchBucketError, "NoSuchBucket")
    assert not s3_place.client.exists("s3://no-such-bucket")
    assert s3_place.client.stats()["retries"] == 0


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ({"secret_key": "mistyped-secret"}, "SignatureDoesNotMatch"),
        ({"access_key": "nobody"}, "InvalidAccessKeyId"),
        ({"session_token": TOKEN}, "InvalidToken"),
        ({"anonymous": True}, "AccessDenied"),
    ],
)
def test_wrong_credentials(minio_place, fails, wrong, reason):
    minio_place.client.write_bytes(minio_place / "a", b"kept")
    client = keelfs.Client(**minio_place.settings | wrong)
    fails(client, minio_place / "a", PermissionError, reason, secrets=["mistyped-secret"])
    assert client.stats()["retries"] == 0
    assert minio_place.client.read_bytes(minio_place / "a") == b"kept"


def test_a_server_that_quotes_the_token(moto_wire, fails, no_backoff):
    moto_wire.relay.always(faults.answer(400, faults.error_xml("ExpiredToken", f"Bad: {TOKEN}")))
    client = moto_wire.new_client(session_token=TOKEN, max_attempts=2)
    fails(client, moto_wire / "a", PermissionError, "ExpiredToken", ["read"])


def test_an_unreachable_endpoint(dead_end, fails, no_backoff):
    client = keelfs.Client(endpoint_url=dead_end)
    fails(client, "s3://bucket/a", ConnectionRefusedError, dead_end.removeprefix("http://"))
    assert client.stats()["requests"] == 5 * len(CALLS)


@pytest.mark.heavy
def test_an_untrusted_certificate(minio_place, fails):
    settings = minio_place.settings | {"ca_bundle": None}
    minio_place.client.exists(minio_place.url)  # its connection must not be borrowed
    client = keelfs.Client(**settings)
    fails(client, minio_place / "a", ConnectionError, "certificate.*ca_bundle")
    assert client.stats()["retries"] == 0
    assert keelfs.Client(**settings, verify=False).listdir(minio_place.url) == []
    fails(client, minio_place / "a", ConnectionError, "certificate", ["read"])


@pytest.mark.heavy
def test_a_ca_bundle_that_is_not_there(minio_place, fails, tmp_path):
    client = keelfs.Client(**minio_place.settings | {"ca_bundle": tmp_path / "none.pem"})
    fails(client, minio_place / "a", ConnectionError, "none.pem", ["exists"])


@pytest.mark.heavy
def test_plain_http_to_a_tls_server(minio_place, fails):
    endpoint = minio_place.server.endpoint.replace("https:", "http:")
    client = keelfs.Client(**minio_place.settings | {"endpoint_url": endpoint})
    fails(client, minio_place / "a", OSError, "HTTPS server", ["read"])


def test_an_endpoint_that_is_another_kind_of_server(moto_wire, fails):
    moto_wire.relay.always(faults.answer(404, b"<html><h1>Not found</h1></html>"))
    calls = ["read", "exists", "listdir", "glob"]
    fails(moto_wire.client, moto_wire / "a", keelfs.NoSuchBucketError, "not an S3 server", calls)


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize("port", ["{}", "not-a-port"])
def test_a_proxys_password_is_hidden(dead_end, fails, no_backoff, scheme, port):
    proxy = f"{scheme}user:hunter2@127.0.0.1:{port.format(dead_end.rpartition(':')[2])}"
    client = keelfs.Client(endpoint_url=dead_end, proxy=proxy)
    fails(client, "s3://bucket/a", ConnectionError, "failed", ["read"], secrets=["hunter2"])


def test_a_password_in_the_endpoint_is_refused_and_hidden(dead_end, fails, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_end.replace("//", "//user:hunter2@"))
    client = keelfs.Client()
    fails(client, "s3://bucket/a", keelfs.SettingError, "password", ["read"], ["hunter2"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"profile": "nobody"}, "nobody"),
        ({"region": "not a region"}, "not a region"),
        ({"access_key": "alone"}, "go together"),
        ({"write_args": {"Colour": "red"}}, "unknown name 'Colour'"),
        ({"write_args": {"ContentType": "a\r\nx-amz-acl: public-read"}}, "one line"),
        ({"write_args": {"Metadata": {"a b": "c"}}}, "metadata name"),
        ({"write_args": {"Metadata": "a=b"}}, "Metadata"),
        ({"write_args": {"SSECustomerKey": 5}}, "SSECustomerKey"),
    ],
)
def test_unusable_settings(fails, settings, reason):
    fails(keelfs.Client(**settings), "s3://bucket/a", keelfs.SettingError, reason, ["write"])


@pytest.mark.parametrize(
    ("url", "number"),
    [
        ("s3:///key", errno.EINVAL),
        ("s3://two words/key", errno.EINVAL),
        ("s3://bucket#part/key", errno.EINVAL),
        ("s3://bucket/\udcff", errno.EINVAL),
        ("s3://bucket/" + "é" * 513, errno.ENAMETOOLONG),
    ],
    ids=["no bucket", "space", "fragment", "surrogate", "long"],
)
def test_a_url_that_cannot_name_an_object_sends_nothing(moto_wire, url, number):
    for call in CALLS.values():
        with pytest.raises(OSError) as error:
            call(moto_wire.client, url)
        assert error.value.errno == number
    assert not moto_wire.relay.calls


def test_keys_in_the_url_are_refused_and_hidden(moto_wire):
    with pytest.raises(keelfs.InvalidURLError) as error:
        moto_wire.client.read_bytes("s3://key:hunter2/x@bucket/a")
    assert "hunter2" not in str(error.value)
    assert not moto_wire.relay.calls


def test_a_version_cannot_add_a_header(moto_wire):
    url = moto_wire.put("a", b"old")
    for call in (
        moto_wire.client.read_bytes,
        lambda url, **o: moto_wire.client.write_bytes(url, b"", **o),
    ):
        with pytest.raises(keelfs.FileChangedError):
            call(url, if_version='x"\r\nx-amz-acl: public-read')
    assert not any("x-amz-acl" in call.headers for call in moto_wire.relay.calls)
