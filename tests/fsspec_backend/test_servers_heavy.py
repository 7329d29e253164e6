"""Real filesystems of others: s3fs on MinIO, as `s3fs://`, and SFTP on paramiko's server."""

import contextlib
import multiprocessing
import os
import random
import socket
import threading

import fsspec
import paramiko
import pytest

import keelfs
from tests.support.environment import ACCESS_KEY, SECRET_KEY


def answering(work):
    def answer(self, *args):
        try:
            result = work(*args)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if result is None else result

    return answer


def described(path, look=os.lstat):
    return paramiko.SFTPAttributes.from_stat(look(path), os.path.basename(path))


def changed(descriptor, wanted):
    if os.fstat(descriptor).st_size:  # too late: others may have read it
        return paramiko.SFTP_FAILURE
    if wanted.st_mode == 0o400:  # stands for a server that cannot change modes
        return paramiko.SFTP_OP_UNSUPPORTED
    os.fchmod(descriptor, wanted.st_mode)
    return paramiko.SFTP_OK


def opened(path, flags, attributes):
    handle = paramiko.SFTPHandle(flags)
    mode = "wb" if flags & (os.O_WRONLY | os.O_RDWR) else "rb"
    handle.readfile = handle.writefile = os.fdopen(os.open(path, flags, 0o666), mode)
    handle.stat = lambda: paramiko.SFTPAttributes.from_stat(os.fstat(handle.readfile.fileno()))
    handle.chattr = lambda wanted: changed(handle.readfile.fileno(), wanted)
    return handle


class Disk(paramiko.SFTPServerInterface):
    list_folder = answering(lambda at: [described(f"{at}/{name}") for name in os.listdir(at)])
    stat = answering(lambda path: described(path, os.stat))
    open = answering(opened)
    remove = answering(os.remove)
    posix_rename = answering(os.replace)
    mkdir = answering(lambda path, attributes: os.mkdir(path))
    rmdir = answering(os.rmdir)


class Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == "dummy" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


@pytest.fixture(scope="module")
def sftp_port():
    key, transports = paramiko.ECDSAKey.generate(), []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Disk)
                transport.start_server(threading.Event(), Login())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
    for transport in transports:
        transport.close()


@pytest.fixture
def sftp(sftp_port, tmp_path):
    client = keelfs.Client(backend_options={"allow_agent": False, "look_for_keys": False})
    return client, f"sftp://user:dummy@127.0.0.1:{sftp_port}{tmp_path}"


@pytest.fixture
def s3fs(minio_server):
    from s3fs import S3FileSystem

    class Renamed(S3FileSystem):  # keelfs serves both of its own schemes itself
        protocol = ("s3fs", "s3")

    fsspec.register_implementation("s3fs", Renamed, clobber=True)
    endpoint = {"endpoint_url": minio_server.endpoint, "verify": minio_server.ca_bundle}
    options = {"key": ACCESS_KEY, "secret": SECRET_KEY, "client_kwargs": endpoint}
    return keelfs.Client(backend_options=options), f"s3fs://{minio_server.new_bucket()}"


@pytest.fixture(params=["sftp", "s3fs"])
def where(request):
    return request.getfixturevalue(request.param)


def test_everyday_calls(where, tmp_path_factory):
    client, root = where
    files = {f"d/{index % 3}/a?#[{index}]": bytes([index]) * index for index in range(20)}
    files["d/large"] = random.Random(0).randbytes(9 << 20)
    client.write_many({f"{root}/{name}": data for name, data in files.items()})
    assert client.read_many(f"{root}/{name}" for name in files) == list(files.values())
    listed = list(client.find(root))
    assert [info.url for info in listed] == sorted(f"{root}/{name}" for name in files)
    assert [info.version for info in listed] == [
        info.version for info in client.stat_many((info.url for info in listed), fresh=True)
    ]
    client.rename(f"{root}/d", f"{root}/e")
    client.copy(f"{root}/e/large", f"{root}/copy")
    assert client.read_bytes(f"{root}/copy", -5) == files["d/large"][-5:]
    assert client.sync(f"{root}/e", tmp_path_factory.mktemp("synced")).copied == len(files)
    client.rmtree(f"{root}/e")
    assert client.listdir(root) == ["copy"]
    assert not client.exists(f"{root}/e")


def test_a_read_sees_another_writers_change(where):
    client, root = where
    other = keelfs.Client(backend_options=client.settings().backend_options)
    client.write_bytes(f"{root}/a", b"old")
    assert client.listdir(root) == ["a"] and client.read_bytes(f"{root}/a") == b"old"
    other.write_bytes(f"{root}/a", b"newer")
    assert client.read_bytes(f"{root}/a") == b"newer"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_work(where):
    client, root = where
    client.write_bytes(f"{root}/parent", b"1")
    child = multiprocessing.get_context("fork").Process(
        target=client.copy, args=(f"{root}/parent", f"{root}/child"), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert client.read_bytes(f"{root}/child") == b"1"


def test_sftp_links_are_not_followed_when_deleting(sftp, tmp_path):
    client, root = sftp
    client.write_many({f"{root}/outside/kept": b"", f"{root}/tree/file": b""})
    (tmp_path / "tree/link").symlink_to(tmp_path / "outside")
    (tmp_path / "tree/broken").symlink_to(tmp_path / "nowhere")
    assert client.isdir(f"{root}/tree/link")
    client.rmtree(f"{root}/tree")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "outside"]


def test_a_wrong_password_is_a_failure_and_is_not_shown(sftp):
    client, root = sftp
    with pytest.raises(OSError, match="Authentication") as failure:
        client.exists(root.replace("dummy", "SECRET"))
    assert "SECRET" not in str(failure.value)


def test_a_replaced_file_keeps_its_mode_over_sftp(sftp, tmp_path):
    client, root = sftp
    client.write_bytes(f"{root}/key", b"1")
    (tmp_path / "key").chmod(0o700)
    client.write_bytes(f"{root}/key", b"2")
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o700
    (tmp_path / "key").chmod(0o400)
    with pytest.raises(PermissionError, match="mode cannot be kept"):
        client.write_bytes(f"{root}/key", b"3")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"2"]
