"""Isolation from the user's settings, the choice of tests, and the shared fixtures."""

import functools
import gc
import os
import signal
import socket
import tempfile
import uuid

import pytest
from botocore.hooks import EventAliaser
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.environment import dummy_account, without_cloud_settings
from tests.support.places import Place, bucket_place

pytest_plugins = ["tests.support.fault_fixtures"]

settings.register_profile(
    "keelfs",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("keelfs")

# Nearly every test makes a botocore session, which spends most of its time on the same few names.
EventAliaser._alias_event_name = staticmethod(functools.cache(EventAliaser(None)._alias_event_name))


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="add tests on MinIO and large peers")
    parser.addoption("--soak", action="store_true", help="add tests that run for minutes")


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and several tests press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Bound but not listening: a client that forgot its endpoint is refused at once.
    dead_end = socket.socket()
    dead_end.bind(("127.0.0.1", 0))
    config.add_cleanup(dead_end.close)
    isolated = without_cloud_settings(os.environ)
    os.environ.clear()
    os.environ.update(isolated | dummy_account(f"http://127.0.0.1:{dead_end.getsockname()[1]}"))
    # What `sync` remembers stays out of the user's home.
    cache = tempfile.TemporaryDirectory(prefix="keelfs-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["XDG_CACHE_HOME"] = cache.name


def _is_heavy_file(path):
    return path.name.endswith("_heavy.py")


def pytest_ignore_collect(collection_path, config):
    # pytest does not ask about a file that is named on the command line.
    if _is_heavy_file(collection_path) and not config.getoption("heavy"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        if _is_heavy_file(item.path):
            item.add_marker(pytest.mark.heavy)
        (kept if _is_wanted(item, config) else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_collection_finish():
    # Or every full collection would walk thousands of test items, and all that they imported.
    gc.collect()
    gc.freeze()


def _is_wanted(item, config):
    if item.get_closest_marker("soak"):
        return config.getoption("soak")
    if item.get_closest_marker("heavy"):
        return config.getoption("heavy") or _is_heavy_file(item.path)
    return True


def _fail_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skipped test: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(scope="session")
def moto_server(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def garage_server(tmp_path_factory):
    with servers.garage(tmp_path_factory.mktemp("garage")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs_server(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session")
def rclone_server(tmp_path_factory):
    with servers.rclone(tmp_path_factory.mktemp("rclone")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    from tests.support import gcs

    with gcs.running(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory):
    from tests.support import azure

    with azure.azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def posix_place(tmp_path_factory):
    return Place("posix", str(tmp_path_factory.mktemp("place")))


@pytest.fixture
def memory_place():
    place = Place("memory", f"memory://place-{uuid.uuid4().hex[:12]}")
    place.client.makedirs(place.url)
    yield place
    if place.client.exists(place.url):
        place.client.rmtree(place.url)


@pytest.fixture
def moto_place(moto_server):
    return bucket_place("moto", moto_server)


@pytest.fixture
def minio_place(minio_server):
    return bucket_place("minio", minio_server)


@pytest.fixture(params=["posix", "memory", "moto", pytest.param("minio", marks=pytest.mark.heavy)])
def place(request):
    return request.getfixturevalue(f"{request.param}_place")
