"""The settings that plugins declare, and the locks that their factories run under."""

import pickle
import threading

import fsspec
import pytest

import keelfs
import keelfs.fsspec
from keelfs import Client, SettingError
from tests.support.fault_fixtures import run_python

DECLARATION = """
import dataclasses, keelfs
from keelfs.settings import setting, values

@dataclasses.dataclass(frozen=True, kw_only=True)
class GreeterSettings(keelfs.Settings):
    greet_host: str = setting("here", values.text)
    greet_pause: float = setting(0.0, values.seconds, "requests")
    greet_token: str | None = setting(None, values.text, secret=True)

Greeter.settings_class = GreeterSettings
"""


@pytest.fixture
def plugin(install, source):
    install("greeter", source() + DECLARATION, "greet = greeter:Greeter")


def test_they_are_given_like_any_other(plugin, monkeypatch, tmp_path):
    (tmp_path / "keelfs.toml").write_text('["greet://far"]\ngreet_host = "there"')
    monkeypatch.setenv("KEELFS_CONFIG", str(tmp_path / "keelfs.toml"))
    monkeypatch.setenv("KEELFS_GREET_PAUSE", "2min")
    client = pickle.loads(pickle.dumps(Client(greet_token="SECRET", region="eu-west-1")))
    values = client.backend("greet://far/a").settings
    assert (values.greet_host, values.greet_pause, values.greet_token) == ("there", 120, "SECRET")
    assert values == client.settings("greet://far/a") and not hasattr(values, "region")
    assert client.settings("greet://near").greet_host == "here"
    assert "SECRET" not in repr(client) + repr(values)


def test_they_are_checked(plugin):
    with pytest.raises(SettingError, match="did you mean 'greet_host'"):
        Client(great_host="x")
    with pytest.raises(SettingError, match="'greet_pause': expected seconds"):
        Client().configure("greet://a", greet_pause="soon")


def test_they_tell_stores_apart(plugin):
    one, tuned, other = (
        Client(**given).backend("greet://").store_id("greet://")
        for given in ({}, {"greet_pause": 1}, {"greet_host": "there"})
    )
    assert one == tuned != other


def test_they_are_options_in_fsspec(plugin):
    keelfs.fsspec.register("keel+greet")
    fs = fsspec.filesystem("keel+greet", greet_host="there", colour="red")
    values = fs.client.settings("greet://a")
    assert (values.greet_host, values.backend_options) == ("there", {"colour": "red"})


def test_a_plugin_without_any_receives_the_built_in_ones(greeter):
    keelfs.register("greet", greeter())
    assert Client(region="eu-west-1").backend("greet://a").settings.region == "eu-west-1"


def test_threads_wait_for_one_call_of_a_factory(greeter):
    made, kind = [], greeter()

    def factory(settings):
        made.append(threading.Event().wait(0.05))
        return kind(settings)

    keelfs.register("greet", factory)
    client = Client()
    threads = [threading.Thread(target=client.backend, args=["greet://a"]) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert len(made) == 1


def test_a_slow_factory_holds_up_neither_fork_nor_another_scheme():
    program = """
        import os, threading, keelfs
        from keelfs.filesystems.memory import MemoryFileSystem
        parent, entered, done = os.getpid(), threading.Event(), threading.Event()

        def factory(settings):
            entered.set()
            assert os.getpid() != parent or done.wait(20)
            return MemoryFileSystem(settings)

        keelfs.register("slow", factory)
        thread = threading.Thread(target=keelfs.exists, args=["slow://a"])
        thread.start()
        entered.wait()
        if not os.fork():
            os._exit(int(keelfs.exists("slow://a")))
        print(os.wait()[1], keelfs.exists("/"), thread.is_alive())
        done.set()
    """
    assert run_python(program)[0].split() == ["0", "True", "True"]
