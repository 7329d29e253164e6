"""Plugins that are installed as distributions."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import keelfs
from keelfs import InvalidURLError, PluginError, registry


def status(scheme):
    return next(each for each in registry.plugins() if each.scheme == scheme)


def test_a_plugin_is_imported_on_first_use(install, source):
    install("acme-fs", source(), "acme = acme_fs:Greeter")
    assert "acme" in keelfs.schemes()
    with pytest.raises(InvalidURLError, match="known: acme, az, file, gs"):
        keelfs.stat("unheard-of://a")
    assert not keelfs.exists("memory://nothing")
    assert "acme_fs" not in sys.modules
    assert keelfs.read_bytes("acme://a") == b"hello"
    assert status("acme") == ("acme", "acme-fs", "2.5", None)


def test_threads_that_meet_a_new_scheme_share_one_backend(install, source):
    install("acme-fs", source() + "import time; time.sleep(0.05)", "acme = acme_fs:Greeter")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(keelfs.Client().backend, ["acme://a"] * 8))) == 1


@pytest.mark.parametrize("interface", ["(1, 0)", "(1, 99)"])
def test_another_minor_version_loads_with_the_defaults(install, source, interface):
    install("acme-fs", source(interface=interface), "acme = acme_fs:Greeter")
    assert keelfs.read_ranges("acme://a", [(1, 3), (-1, None)]) == [b"el", b"o"]


@pytest.mark.parametrize(
    ("interface", "tail", "target", "reason"),
    [
        ("(2, 0)", "", "acme_fs:Greeter", r"interface version 2\.0, and this keelfs has 1\."),
        ("(0, 9)", "", "acme_fs:Greeter", r"interface version 0\.9"),
        (None, "", "acme_fs:Greeter", "KEELFS_INTERFACE"),
        ("'1.0'", "", "acme_fs:Greeter", "KEELFS_INTERFACE"),
        ("('1', '0')", "", "acme_fs:Greeter", "KEELFS_INTERFACE"),
        ("(1, 0)", "import a_missing_library", "acme_fs:Greeter", "a_missing_library"),
        ("(1, 0)", "def (", "acme_fs:Greeter", "SyntaxError"),
        ("(1, 0)", "raise SystemExit(3)", "acme_fs:Greeter", "SystemExit"),
        ("(1, 0)", "", "acme_fs:Misspelt", "Misspelt"),
        ("(1, 0)", "", "acme_fs", "FileSystem class"),
        ("(1, 0)", "", "not a module", ""),
    ],
)
def test_a_broken_plugin_fails_its_own_scheme_by_name(
    install, source, interface, tail, target, reason
):
    install("acme-fs", source(interface=interface) + tail, f"acme = {target}")
    install("fine-fs", source(), "fine = fine_fs:Greeter")
    for _ in range(2):
        with pytest.raises(PluginError, match=f"acme-fs.*{reason}"):
            keelfs.exists("acme://a")
    assert keelfs.read_bytes("fine://a") == b"hello"
    assert status("acme")[:3] == ("acme", "acme-fs", "2.5") and status("acme").error
    assert status("fine").error is None


def test_unreadable_entry_points_fail_no_other_scheme(install, source, caplog, tmp_path):
    install("acme-fs", source(), "a line with no equals sign")
    install("fine-fs", source(), "fine = fine_fs:Greeter")
    assert keelfs.read_bytes("fine://a") == b"hello"
    assert keelfs.Client().isdir(tmp_path)
    assert "acme-fs" in caplog.text


def test_two_distributions_cannot_share_a_scheme(install, source, greeter):
    install("acme-fs", source(), "acme = acme_fs:Greeter")
    install("rival-fs", source(), "ACME = rival_fs:Greeter")
    with pytest.raises(PluginError, match="claimed more than once") as caught:
        keelfs.stat("acme://a")
    assert "acme-fs" in str(caught.value) and "rival-fs" in str(caught.value)
    keelfs.register("acme", greeter(b"chosen"), replace=True)
    assert keelfs.read_bytes("acme://a") == b"chosen"


def test_a_distribution_that_is_on_the_path_twice_counts_once(install, source):
    install("acme-fs", source(b"behind"), "acme = acme_fs:Greeter", site="system")
    install("acme-fs", source(b"in front"), "acme = acme_fs:Greeter", site="user")
    assert keelfs.read_bytes("acme://a") == b"in front"


def test_a_distribution_cannot_take_a_built_in_scheme_quietly(install, source):
    registry.table.resolved.clear()
    install("acme-fs", source(), "ram = acme_fs:Greeter")
    with pytest.raises(PluginError, match="acme-fs; built in"):
        keelfs.stat("ram://a")
    assert keelfs.isdir("memory://")


def test_registering_over_an_installed_plugin_fails_and_spoils_nothing(install, source, greeter):
    install("acme-fs", source(), "acme = acme_fs:Greeter")
    with pytest.raises(PluginError, match="acme-fs; greeters"):
        keelfs.register("acme", greeter(b"other"))
    assert keelfs.read_bytes("acme://a") == b"hello"


def test_a_plugin_may_also_register_itself(install, source):
    code = source() + "import keelfs; keelfs.register('acme', Greeter)"
    install("acme-fs", code, "acme = acme_fs:Greeter")
    assert keelfs.read_bytes("acme://a") == b"hello"
