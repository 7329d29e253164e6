"""Links in the destination of a recursive transfer."""

import fsspec
import pytest

import keelfs


@pytest.mark.parametrize("call", ["get", "put", "copy"])
@pytest.mark.parametrize(("link", "leads_to"), [("latest", "step1"), ("file", "step1/f")])
def test_a_tree_is_not_written_through_a_link(tmp_path, call, link, leads_to):
    files = {"source/latest/f": b"2", "source/file": b"2", "out/step1/f": b"1"}
    keelfs.write_many({tmp_path / name: data for name, data in files.items()})
    (tmp_path / "out" / link).symlink_to(leads_to)
    (tmp_path / "named").symlink_to("out")
    transfer = getattr(fsspec.filesystem("keel+file"), call)
    with pytest.raises(FileExistsError, match="link is in the way"):
        transfer(f"{tmp_path}/source/", f"{tmp_path}/named", recursive=True)
    assert (tmp_path / "out/step1/f").read_bytes() == b"1"
    (tmp_path / "out" / link).unlink()
    transfer(f"{tmp_path}/source/", f"{tmp_path}/named", recursive=True)
    assert (tmp_path / "out/latest/f").read_bytes() == b"2"
