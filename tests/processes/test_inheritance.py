"""What a spawned worker has from its parent, without being handed anything."""

import json
from pathlib import Path

import pytest

from tests.support.fault_fixtures import run_python

PLUGIN = """
from keelfs.filesystems.memory import MemoryFileSystem
KEELFS_INTERFACE = (1, 0)
def keelfs_init_plugin(register):
    register("filed", lambda settings: MemoryFileSystem(settings))
"""


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.heavy)])
def test_workers_and_theirs_have_the_parents_settings_and_plugins(moto_place, tmp_path, method):
    moto_place.client.write_bytes(url := moto_place / "a", b"stored")
    (plugin := tmp_path / "filed.py").write_text(PLUGIN)
    settings = json.dumps(moto_place.settings | {"secret_key": "given-in-code"})
    output, errors = run_python(
        Path(__file__).with_name("inheriting.py"), method, url, settings, plugin
    )
    child, grandchild, *given_again = json.loads(output)
    for seen in (child, grandchild):
        assert (seen["s3"], seen["fsspec"]) == ("stored", "stored")
        assert (seen["toy"], seen["filed"]) == ("toy", "toy")
        assert seen["session"].startswith("SettingError: The parent process's setting 'session'")
        for scheme in ("lost", "ram"):
            assert seen[scheme].startswith("PluginError") and "this worker" in seen[scheme]
        assert "given-in-code" not in seen["environment"]
    assert (child["stat_ttl"], grandchild["stat_ttl"]) == (1, 2)
    assert given_again == ["toy", "S3FileSystem"] and not errors


def test_a_session_that_the_main_module_makes_again_serves_the_worker(moto_place, tmp_path):
    moto_place.client.write_bytes(url := moto_place / "a", b"stored")
    (program := tmp_path / "main.py").write_text(f"""if True:
        import multiprocessing, boto3, keelfs
        keelfs.configure(session=boto3.Session())

        def read():
            print(keelfs.read_bytes({url!r}))

        if __name__ == "__main__":
            keelfs.configure(endpoint_url={moto_place.server.endpoint!r})
            multiprocessing.get_context("forkserver").Process(target=read).start()
    """)
    assert run_python(program) == ("b'stored'\n", "")


@pytest.mark.heavy
def test_a_factory_that_the_main_module_registers_again_serves_a_workers_worker(tmp_path):
    (program := tmp_path / "main.py").write_text("""if True:
        import multiprocessing, keelfs
        from keelfs.filesystems.memory import MemoryFileSystem
        keelfs.register("toy", lambda settings: MemoryFileSystem(settings))

        def descend(levels):
            print(keelfs.exists("toy://a"), flush=True)
            if levels:
                context = multiprocessing.get_context("spawn")
                context.Process(target=descend, args=(levels - 1,)).start()

        if __name__ == "__main__":
            descend(2)
    """)
    assert run_python(program) == ("False\n" * 3, "")


@pytest.mark.heavy
def test_a_spawned_data_loader(minio_place, tmp_path):
    minio_place.client.write_many({minio_place / str(n): b"x" * n for n in range(4)})
    (program := tmp_path / "main.py").write_text(f"""if True:
        import keelfs, torch.utils.data

        def sizes(batch):
            return [len(keelfs.read_bytes(f"{minio_place.url}/{{n}}")) for n in batch]

        if __name__ == "__main__":
            keelfs.configure({minio_place.url!r}, **{minio_place.settings!r})
            options = dict(num_workers=1, collate_fn=sizes, multiprocessing_context="spawn")
            print(*torch.utils.data.DataLoader(range(4), 2, **options))
    """)
    assert run_python(program, timeout=280)[0] == "[0, 1] [2, 3]\n"


def test_a_program_that_sets_nothing_up_does_not_import_multiprocessing():
    program = "import sys, keelfs; keelfs.exists('/'); print('multiprocessing' in sys.modules)"
    assert run_python(program)[0] == "False\n"
