"""Who keelfs is to GCS. Every key's `token_uri` is the test's own server."""

import datetime
import json
import sys
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.cloud.storage import _signing
from google.oauth2 import service_account

import keelfs
from tests.support import fault_kinds as faults
from tests.support.fault_fixtures import run_python


@pytest.fixture(scope="module")
def key(gcs_server):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = rsa.generate_private_key(65537, 2048).private_bytes(
        *form, serialization.NoEncryption()
    )
    return {
        "type": "service_account",
        "project_id": "keys-project",
        "client_email": "tests@dummy.invalid",
        "private_key": private.decode(),
        "token_uri": f"{gcs_server.endpoint}/token",
    }


def client_for(wire, **settings):
    return keelfs.Client(gcs_endpoint_url=wire.relay.server.endpoint, **settings)


def tokens(wire):
    return [call.headers.get("authorization") for call in wire.relay.calls]


@pytest.mark.parametrize("how", ["variable", "path", "utf-16", "dict", "text", "object", "gcsfs"])
def test_a_service_accounts_key(wire, key, tmp_path, monkeypatch, how):
    (path := tmp_path / "key").write_text(json.dumps(key), "utf-16" if how == "utf-16" else "utf-8")
    given = {"variable": None, "dict": key, "text": json.dumps(key)}.get(how, path)
    if how == "variable":
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    elif how == "object":
        given = service_account.Credentials.from_service_account_info(key)
    settings = {"backend_options": {"token": str(path)}} if how == "gcsfs" else {}
    client = client_for(wire, requester_pays=True, **settings or {"gcs_credentials": given})
    assert client.read_many([wire.put(name, b"1") for name in "ab"]) == [b"1", b"1"]
    (token,) = set(tokens(wire))
    assert token.startswith("Bearer token-") and "PRIVATE" not in repr(client)
    assert wire.relay.calls[0].query["userProject"] == "keys-project"


def test_what_doctor_is_told(wire, key, tmp_path, monkeypatch):
    (path := tmp_path / "key").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    told = dict(client_for(wire).backend(wire.url).describe(wire.url))
    assert told.pop("credentials").startswith(f"from {path}")
    assert told == {"endpoint": wire.relay.server.endpoint, "project": "keys-project"}
    told = dict(client_for(wire, anonymous=True).backend(wire.url).describe(wire.url))
    assert told == {"endpoint": wire.relay.server.endpoint, "credentials": "none"}


def test_a_token_that_is_refused_is_renewed(wire, key, no_backoff):
    wire.relay.inject(faults.answer(401, b"Invalid Credentials"))
    assert client_for(wire, gcs_credentials=key).read_bytes(wire.put("a", b"1")) == b"1"
    assert len(set(tokens(wire))) == 2


@pytest.mark.parametrize("text", [None, "{", '{"type": "external_account"}', "[]", "5"])
def test_unusable_credentials_are_not_a_missing_file(wire, tmp_path, text):
    if text:
        (tmp_path / "key.json").write_text(text)
    for given in (tmp_path / "key.json", None):  # Google's variable names a missing file
        with pytest.raises(PermissionError, match=r"Google credentials.*anonymous=True"):
            client_for(wire, gcs_credentials=given).exists(wire / "a")
    assert not wire.relay.calls


@pytest.mark.parametrize("form", ["http://{}", "{}", "http://{}/storage/v1/"])
def test_an_emulator_is_sent_no_token(wire, monkeypatch, form):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", form.format(f"127.0.0.1:{wire.relay.server.port}"))
    assert keelfs.Client().read_bytes(wire.put("a", b"1")) == b"1"
    assert tokens(wire) == [None]


def test_without_the_extra_only_anonymous_access_works(wire, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    monkeypatch.delitem(sys.modules, "keelfs.filesystems.gcs.credentials", raising=False)
    assert not client_for(wire, anonymous=True).exists(wire / "a")
    with pytest.raises(keelfs.SettingError, match=r"keelfs\[gcs\]"):
        client_for(wire).exists(wire / "a")


@pytest.mark.heavy
def test_a_debug_handler_may_write_while_a_token_is_fetched(wire, key):
    program = """
        import logging, sys, keelfs
        client = keelfs.Client(gcs_credentials=sys.argv[2])
        class Handler(logging.Handler):
            def emit(self, record):
                if not record.name.startswith("keelfs"):
                    client.write_bytes(sys.argv[1] + "/log", b"written")
        logging.basicConfig(level=logging.DEBUG, handlers=[Handler()])
        client.write_bytes(sys.argv[1] + "/a", b"1")
    """
    run_python(program, wire.url, json.dumps(key), server=wire.relay.server, timeout=60)
    assert wire.keys() == ["a", "log"]


def test_requester_pays_reaches_every_request(wire, gcs_server, monkeypatch):
    monkeypatch.setattr("keelfs.filesystems.object_store.writing.part_size", lambda total: 2)
    url = f"gs://{gcs_server.new_bucket(requester_pays=True)}"
    with pytest.raises(OSError, match="requester pays"):
        wire.client.listdir(url)
    with pytest.raises(keelfs.SettingError, match="gcs_project"):
        wire.new_client(requester_pays=True, gcs_project=None).listdir(url)
    client = wire.new_client(backend_options={"requester_pays": "payer"})
    with client.open(f"{url}/d/a", "wb") as file:
        file.write(b"12345")
    client.copy(f"{url}/d/a", f"{url}/d/b")
    assert client.read_bytes(f"{url}/d/b") == b"12345"
    client.rmtree(f"{url}/d")
    assert client.listdir(url) == []


@pytest.mark.parametrize("options", [{"token": "browser"}, {"version_aware": True}, {"project": 5}])
def test_a_gcsfs_option_that_cannot_be_honoured_is_named(wire, options):
    with pytest.raises(keelfs.SettingError, match=next(iter(options))):
        wire.new_client(backend_options=options).exists(wire / "a")


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_signed_url_is_the_one_that_googles_client_makes(wire, key, monkeypatch, method):
    moment = time.gmtime()
    monkeypatch.setattr(time, "gmtime", lambda *seconds: moment)
    stamp = time.strftime("%Y%m%dT%H%M%SZ", moment)
    monkeypatch.setattr(_signing, "get_v4_now_dtstamps", lambda: (stamp, stamp[:8]))
    theirs = wire.google.blob(name := "d/a b+é~%?").generate_signed_url(
        datetime.timedelta(hours=1),
        wire.relay.server.endpoint,
        method,
        credentials=service_account.Credentials.from_service_account_info(key),
        version="v4",
    )
    client = client_for(wire, gcs_credentials=key)
    assert client.sign(wire / name, expires=3600, method=method) == theirs
    with pytest.raises(OSError, match="Only a service account"):
        wire.client.sign(wire / name)
