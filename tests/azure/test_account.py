"""Where a URL leads and with which credentials. No request is made."""

import sys

import pytest

import keelfs

KEY = "c2VjcmV0"
PORTAL = f"DefaultEndpointsProtocol=https;AccountName=one;AccountKey={KEY};"
PORTAL += "EndpointSuffix=core.windows.net"
ONE = "https://one.blob.core.windows.net"


@pytest.fixture(autouse=True)
def bare(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setitem(sys.modules, "azure", None)


def facts(url="az://box/a", **settings):
    found = dict(keelfs.Client(**settings).backend(url).describe(url))
    return found["endpoint"], found["credentials"]


@pytest.mark.parametrize(
    "text",
    [PORTAL, f'"{PORTAL}"\r\n', f" {PORTAL.replace(';', '; ')};", PORTAL.replace("Acc", "acc")],
)
def test_a_connection_string_as_people_paste_it(monkeypatch, text):
    assert facts(azure_connection_string=text) == (ONE, "from an account key in the settings")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert facts() == (ONE, "from an account key in the AZURE_STORAGE_ variables")


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1"),
        (
            PORTAL.replace("windows.net", "chinacloudapi.cn"),
            "https://one.blob.core.chinacloudapi.cn",
        ),
        (f"BlobEndpoint={ONE}/;QueueEndpoint=x;SharedAccessSignature=sv=1&sig=a%3D", ONE),
        (f"BlobEndpoint=https://one.dfs.core.windows.net;AccountKey={KEY}", ONE),
    ],
)
def test_other_connection_strings(text, endpoint):
    assert facts(azure_connection_string=text)[0] == endpoint


@pytest.mark.parametrize(
    "text", ["sv=1&sig=a%2Bb%3D", "?sv=1&sig=a+b=", f"{ONE}/?sv=1&amp;sig=a%2Bb%3D"]
)
def test_a_sas_as_people_paste_it(text):
    assert keelfs.Client(azure_sas_token=text).settings().azure_sas_token == "sv=1&sig=a%2Bb%3D"


@pytest.mark.parametrize("names", [("ACCOUNT", "KEY"), ("ACCOUNT_NAME", "ACCOUNT_KEY")])
def test_the_variables_of_the_az_command_and_of_adlfs(monkeypatch, names):
    for name, value in zip(names, ("one", KEY), strict=True):
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    assert facts() == (ONE, "from an account key in the AZURE_STORAGE_ variables")
    assert facts(azure_sas_token="sig=x") == (ONE, "from a SAS in the settings")
    assert facts(anonymous=True) == (ONE, "none")


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"account_name": "one", "account_key": KEY, "max_concurrency": 4}, "account key"),
        ({"account_name": "one", "credential": "sig=x", "anon": False}, "SAS"),
        ({"account_host": "one.blob.core.windows.net", "sas_token": "sig=x"}, "SAS"),
        ({"connection_string": PORTAL, "account_name": "one", "client_id": None}, "account key"),
    ],
)
def test_the_options_of_adlfs(options, kind):
    endpoint, credentials = facts(backend_options=options)
    assert endpoint == ONE and kind in credentials


def test_sources_that_disagree(monkeypatch):
    assert "SAS" in facts(azure_connection_string=PORTAL, azure_sas_token="sig=x")[1]
    with pytest.raises(keelfs.SettingError, match="connection string is for 'one'"):
        facts(azure_connection_string=PORTAL, azure_account="two")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", PORTAL)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "two")
    assert facts()[0] == ONE


def test_a_url_may_name_its_account():
    client, url = keelfs.Client(anonymous=True), "abfss://box@two.dfs.core.windows.net/a b"
    assert client.sign(url) == "https://two.blob.core.windows.net/box/a%20b"
    key = client.backend(url).key
    assert key(url) == key("az://box@two/a b") != key("az://box@three/a b")


def test_the_secrets_of_one_account_are_not_offered_to_another(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", PORTAL)
    with pytest.raises(keelfs.InvalidURLError, match="azure_account='two'"):
        facts("abfss://box@two.dfs.core.windows.net/a")
    for elsewhere in ({"azure_account": "two"}, {"azure_endpoint_url": "http://127.0.0.1:1/two"}):
        with pytest.raises(keelfs.SettingError, match=r"pip install 'keelfs\[azure\]'"):
            facts(**elsewhere)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("az://box/a", "No storage account"),
        ("az://box@one.dfs.core.windows.net.example/a", "azure_endpoint_url"),
        ("az://one.blob.core.windows.net/box/a", "expected container"),
        ("az://box@one/a/../../other/b", "another name"),
        ("az://box@one/a\\b", "another name"),
        ("az://box@one/v1./a", "another name"),
        ("az://box@one/a?sv=1&sig=secret", "azure_sas_token"),
    ],
)
def test_bad_urls(url, complaint):
    with pytest.raises(keelfs.InvalidURLError, match=complaint) as error:
        facts(url, anonymous=True)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"azure_connection_string": "DefaultEndpointsProtocol=secret"},
        {"azure_connection_string": "AccountName=one;AccountKey=secret!"},
        {"azure_account_key": "secret!"},
        {"azure_sas_token": "sv=secret"},
        {"azure_credential": "secret"},
        {"backend_options": {"acount_key": "secret"}},
    ],
)
def test_bad_settings_are_named_and_not_shown(settings):
    with pytest.raises(keelfs.SettingError, match="Bad value") as error:
        facts(**settings)
    assert "secret" not in str(error.value).replace("client_secret", "")
