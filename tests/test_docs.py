"""The manual's examples run, its links lead somewhere, and it names all that is public."""

import dataclasses
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import keelfs
from tests.support.installation import python_with
from tests.support.ranks import GLOO_ON_LOOPBACK

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HEAVY = re.compile(r"torch|az://")


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def needs(page):
    """The requirements in the page's sentence that starts with "The examples need"."""
    (sentence,) = re.findall(r"The\s+examples?\s+needs?\s(.*?`)\.\s", page.read_text(), re.S)
    return re.findall(r"`(.+?)`", sentence)


def run(command, environ, directory):
    environ = os.environ | environ | GLOO_ON_LOOPBACK
    done = subprocess.run(command, cwd=directory, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.heavy] if HEAVY.search(code) else [])
        for page in PAGES
        if (code := examples(page))
    ],
)
def test_examples_run_with_only_what_their_page_names(page, moto_server, tmp_path, request):
    environ = moto_server.environ | {"PYTHONPATH": ""}
    if page.name == "stores.md":
        (google := request.getfixturevalue("gcs_server")).google.create_bucket("my-bucket")
        (azure := request.getfixturevalue("azurite_server")).microsoft.create_container("my-box")
        environ |= google.environ | azure.environ
    moto_server.boto3().create_bucket(Bucket="my-bucket")
    keelfs.Client(**moto_server.settings).rmtree("s3://my-bucket")
    script = tmp_path / "script" / "page.py"
    keelfs.write_bytes(script, examples(page).encode())
    (tmp_path / "work").mkdir()
    run([python_with(needs(page), tmp_path / "venv"), script], environ, tmp_path / "work")


def test_what_a_page_does_not_name_cannot_be_imported(tmp_path):
    code = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    names = ["keelfs", "google.protobuf", "google.auth", "pytest", "moto"]
    command = [python_with(["keelfs[testing]"], tmp_path), "-I", "-c", code, *names]
    assert run(command, {}, tmp_path) == "keelfs google.protobuf pytest\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_architecture_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`(\w+/[\w/]+(?:\.py|/))`", page)
    assert paths
    assert [path for path in paths if not (ROOT / "keelfs" / path).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_every_setting_and_public_name_is_in_the_manual():
    settings, api = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "api.md"))
    names = [field.name for field in dataclasses.fields(keelfs.Client().settings())]
    assert [name for name in names if f"`{name}`" not in settings] == []
    assert [name for name in keelfs.__all__ if not re.search(rf"`(keelfs\.)?{name}\b", api)] == []


@pytest.mark.parametrize(
    "module", ["", ".aio", ".data", ".fsspec", ".gfile", ".tensors", ".testing"]
)
def test_every_public_name_has_a_docstring(module):
    module = importlib.import_module(f"keelfs{module}")
    public = {name: getattr(module, name) for name in module.__all__}
    public |= {
        f"Client.{name}": getattr(keelfs.Client, name)
        for name in dir(keelfs.Client)
        if name[0] != "_"
    }
    assert [
        name for name, value in public.items() if callable(value) and not inspect.getdoc(value)
    ] == []


def test_the_demo_shows_warm_loads_that_fetch_nothing(moto_server, moto_place, tmp_path):
    for arguments, places in (([], 3), ([moto_place.url], 1)):
        command = [sys.executable, ROOT / "examples/demo.py", *arguments]
        output = run(command, moto_server.environ, tmp_path)
        assert len(re.findall(r"cold load.*fetched: +16,7\d\d,\d\d\d bytes", output)) == places
        assert len(re.findall(r"warm load.*requests: 1 +fetched: +0 bytes", output)) == places
    assert moto_place.client.listdir(moto_place.url) == []
