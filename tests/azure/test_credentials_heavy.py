"""Each kind of credentials against Azurite, and the URLs that they sign."""

import base64
import datetime
import errno
import json
import logging
import time
import types
from urllib.parse import parse_qs, quote

import pytest
import requests
from azure.core.exceptions import ClientAuthenticationError
from azure.storage.blob import generate_container_sas

import keelfs
from tests.support import azure
from tests.support import fault_kinds as faults
from tests.support.azure import ACCOUNT, KEY


class Identity:
    """Hands out unsigned tokens, which is all that Azurite asks."""

    def __init__(self, *arguments):
        self.arguments, self.calls = arguments, 0

    def get_token(self, scope):
        self.calls += 1
        now, tenant = int(time.time()), "00000000-0000-0000-0000-000000000001"
        claims = {"aud": scope.removesuffix("/.default"), "oid": tenant, "tid": tenant}
        claims |= {"iss": f"https://sts.windows.net/{tenant}/", "jti": self.calls}
        claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
        parts = [json.dumps({"alg": "HS256", "typ": "JWT"}), json.dumps(claims), "none"]
        token = b".".join(base64.urlsafe_b64encode(part.encode()).rstrip(b"=") for part in parts)
        return types.SimpleNamespace(token=token.decode(), expires_on=now + 3600)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with azure.azurite(tmp_path_factory.mktemp("azurite"), tls=True) as server:
        yield server


@pytest.fixture(autouse=True)
def no_connection_string(monkeypatch):
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Identity)
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")


def client_for(server, **settings):
    return keelfs.Client(
        azure_endpoint_url=server.account_url, ca_bundle=server.ca_bundle, **settings
    )


def use_fully(client, root):
    client.write_many({f"{root}/d/{name}": b"data" for name in "ab"})
    client.copy(f"{root}/d/a", f"{root}/c")
    client.rmtree(f"{root}/d")
    assert client.listdir(root) == ["c"] and client.read_bytes(f"{root}/c") == b"data"


@pytest.mark.parametrize("how", ["key", "default", "given"])
def test_keys_and_tokens_work_and_sign(secure, how):
    settings = {"key": {"azure_account_key": KEY}, "given": {"azure_credential": Identity()}}
    client, root = client_for(secure, **settings.get(how, {})), f"az://{secure.new_bucket()}"
    use_fully(client, root)

    def send(method, signed_for, **options):
        url = client.sign(f"{root}/é ?+%", method=signed_for)
        return requests.request(method, url, verify=secure.ca_bundle, **options)

    put = {"data": b"new", "headers": {"x-ms-blob-type": "BlockBlob"}}
    assert send("PUT", "PUT", **put).status_code == 201
    assert send("GET", "GET").content == b"new"
    assert send("DELETE", "GET").status_code == 403
    assert send("DELETE", "DELETE").status_code == 202


def test_a_sas_works_signs_nothing_and_is_never_shown(wire, caplog):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    sas = generate_container_sas(ACCOUNT, wire.bucket, KEY, permission="racwdl", expiry=expiry)
    client = client_for(wire.relay.server, azure_sas_token=f"?{sas}", max_attempts=2)
    with caplog.at_level(logging.DEBUG, "keelfs"):
        use_fully(client, wire.url)
        backend = client.backend(wire.url)
        shown = [backend.headers(wire / "c"), *backend.describe(wire.url), client]
        with pytest.raises(OSError, match="A SAS cannot sign"):
            client.sign(wire / "c")
        wire.relay.always(
            lambda call: faults.answer(500, faults.error_xml("E", call._target))(call)
        )
        with pytest.raises(OSError, match=r"sig=\*\*\*") as error:
            client.read_bytes(wire / "other")
    text, signature = f"{shown} {error.value} {caplog.text}", parse_qs(sas)["sig"][0]
    assert "a SAS in the settings" in text and "GetObject" in text
    assert signature not in text and quote(signature, safe="") not in text


def test_a_wrong_key_is_a_refusal_and_no_absence(wire):
    with pytest.raises(PermissionError) as error:
        client_for(wire.relay.server, azure_account_key="d3Jvbmc=").exists(wire / "a")
    assert error.value.request_id and len(wire.relay.calls) == 1


def test_a_public_container(azurite_server):
    name = azurite_server.new_bucket(public_access="container")
    azurite_server.microsoft.get_blob_client(name, "a").upload_blob(b"open")
    client = client_for(azurite_server, backend_options={"anon": True})
    assert client.read_many(client.glob(f"az://{name}/*")) == [b"open"]
    assert client.sign(f"az://{name}/a") == f"{azurite_server.account_url}/{name}/a"


def test_a_token_that_the_server_calls_expired_is_renewed(wire, no_backoff):
    wire.relay.inject(faults.refuse(401, "InvalidAuthenticationInfo"))
    wire.relay.always(faults.answer(200, b"data", {"etag": "0x1"}))
    client = client_for(wire.relay.server, azure_credential=Identity())
    assert client.read_bytes(wire / "a") == b"data"
    assert len({call.headers["authorization"] for call in wire.relay.calls}) == 2


def test_a_service_principal_from_the_options_of_adlfs(wire, monkeypatch):
    class Refused(Identity):
        def get_token(self, scope):
            raise ClientAuthenticationError(f"no tenant {self.arguments[:2]}")

    monkeypatch.setattr("azure.identity.ClientSecretCredential", Refused)
    monkeypatch.setattr("keelfs.filesystems.object_store.credentials._ATTEMPTS", 1)
    options = {"client_id": "c", "client_secret": "s", "tenant_id": "t"}
    with pytest.raises(OSError, match=r"No usable Azure credentials.*'t', 'c'") as error:
        client_for(wire.relay.server, backend_options=options).exists(wire / "a")
    assert error.value.errno == errno.EACCES and not wire.relay.calls
