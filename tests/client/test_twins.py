"""Copies of a client share its caches and connections, and never its later settings."""

import copy
import pickle
import uuid

import boto3
import pytest

from keelfs import Client, Path


def loaded(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.fixture
def client():
    """It has settings that no other test's client has, and so caches of its own."""
    return Client(cache=True, stat_ttl=999, profile=uuid.uuid4().hex)


@pytest.mark.parametrize(
    "duplicate",
    [loaded, copy.copy, copy.deepcopy, lambda client: loaded(Path("a", client=client)).client],
)
def test_configuring_one_leaves_the_others(client, memory_place, duplicate):
    one, other = duplicate(client), duplicate(client)
    one.write_bytes(url := memory_place / "a", b"1")
    assert one.backend(url) is other.backend(url)
    assert other.stat(url).size == 1 and other.stats()["stat_hits"] == 1

    one.configure(durable=True)
    one.configure(memory_place.url, immutable=True)
    assert one.backend(url).settings.durable and one.settings(url).immutable
    for each in (client, other, duplicate(client)):
        assert not each.backend(url).settings.durable and not each.settings(url).immutable
    assert other.stat(url).size == 1 and other.stats()["stat_hits"] == 2

    client.configure(stat_ttl=1)
    assert other.settings().stat_ttl == 999


def test_a_loaded_handle_keeps_its_settings(client, memory_place):
    client.write_bytes(url := memory_place / "a", b"1")
    with client.open(url, "rb") as file, loaded(file) as travelled:
        loaded(client).configure(stat_ttl=1)
        assert travelled.__reduce_ex__(4)[1][0].settings().stat_ttl == 999


def test_a_write_that_began_before_configure_shows_at_once(client, memory_place):
    one = loaded(client)
    one.write_bytes(url := memory_place / "a", b"1")
    with one.open(url, "wb") as file:
        file.write(b"22")
        one.configure(durable=True)
        assert one.stat(url).size == 1
    assert one.stat(url).size == 2


def test_a_client_with_a_session_can_be_copied():
    session = boto3.Session()
    assert copy.deepcopy(Client(session=session)).settings().session is session
