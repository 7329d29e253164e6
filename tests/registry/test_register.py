"""Static registration."""

import pytest

import keelfs
from keelfs import InvalidURLError, PluginError, registry


def test_the_built_in_backends_are_registered_like_any_other():
    assert {"file", "memory", "ram", "s3", "gs", "az", "hf", "http", "https"} <= set(
        keelfs.schemes()
    )
    assert {registry.lookup(name, "").origin for name in ("file", "memory", "s3")} == {"built in"}


def test_a_registered_scheme_is_served_in_any_case(greeter):
    keelfs.register("Greet", greeter())
    assert "greet" in keelfs.schemes()
    assert keelfs.read_bytes("greet://a") == keelfs.read_bytes("GREET://a") == b"hello"


def test_a_factory_is_called_once_for_each_client_and_prefix_with_its_settings(greeter):
    seen = []

    def factory(settings):
        seen.append(settings.backend_options)
        return greeter()(settings)

    keelfs.register("greet", factory)
    client = keelfs.Client(backend_options={"user": "all"})
    client.configure("greet://special", backend_options={"user": "one"})
    assert seen == []
    client.read_many(["greet://a", "greet://b", "greet://special/c", "greet://special/d"])
    assert seen == [{"user": "all"}, {"user": "one"}]


@pytest.mark.parametrize("scheme", ["greet", "memory"])
def test_a_second_claim_is_refused_unless_it_replaces(greeter, scheme):
    keelfs.register(scheme, first := greeter(b"first"), replace=True)
    client = keelfs.Client(cache=True)
    keelfs.register(scheme, first)
    with pytest.raises(PluginError, match=r"claimed more than once.*replace=True"):
        keelfs.register(scheme, greeter(b"second"))
    assert client.stat(f"{scheme}://a").size == 5
    keelfs.register(scheme, greeter(b"second"), replace=True)
    assert client.stat(f"{scheme}://a").size == 6


def test_a_built_in_scheme_is_taken(greeter):
    with pytest.raises(PluginError, match="built in; greeters"):
        keelfs.register("s3", greeter())


@pytest.mark.parametrize("scheme", ["", "greet://", "two words", "1st", "a/b"])
def test_a_malformed_scheme_is_refused(greeter, scheme):
    with pytest.raises(InvalidURLError, match="cannot be a scheme"):
        keelfs.register(scheme, greeter())


def test_an_instance_is_no_factory(greeter):
    with pytest.raises(TypeError, match="FileSystem class"):
        keelfs.register("greet", greeter()(keelfs.Settings()))
    assert "greet" not in keelfs.schemes()


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (lambda settings: 1 / 0, "ZeroDivisionError"),
        (lambda settings: object(), "did not return a keelfs.FileSystem"),
        (keelfs.FileSystem, "abstract.*read_into"),
    ],
)
def test_a_broken_factory_is_an_error_and_never_an_absent_file(factory, reason):
    keelfs.register("broken", factory)
    with pytest.raises(PluginError, match=reason) as caught:
        keelfs.exists("broken://a")
    assert caught.value.filename == "broken://a"


def test_a_factory_that_misses_a_file_of_its_own_is_not_taken_for_absence(tmp_path):
    keelfs.register("broken", lambda settings: open(tmp_path / "credentials"))  # noqa: SIM115
    with pytest.raises(PluginError, match="credentials"):
        keelfs.exists("broken://a")
