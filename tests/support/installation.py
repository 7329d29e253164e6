"""A virtual environment that has only what given requirements would install, made in an instant.

Its packages are links to those of the running Python, and keelfs is a link to the checkout.
`.ci/check-install` checks that the wheel holds the same files.
"""

import csv
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def python_with(requirements, directory):
    """Make the environment in `directory`, and return its interpreter."""
    venv.create(directory, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    for name in _closure(requirements):
        for relative, source in _contents(name).items():
            if not (link := site / relative).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(source)
    return directory / "bin" / "python"


def _closure(requirements):
    seen, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in ("", *wanted.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [
                    need
                    for need in map(Requirement, _declared(name, extra))
                    if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def _declared(name, extra):
    if name != "keelfs":
        return metadata.requires(name) or []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return project["optional-dependencies"][extra] if extra else project["dependencies"]


def _contents(name):
    """A distribution's packages and other files. Namespaces such as `google` go by their parts."""
    # An editable install also leaves an egg-info in the checkout, which has no record.
    installed = next(each for each in metadata.distributions(name=name) if each.read_text("RECORD"))
    files = [row[0] for row in csv.reader(installed.read_text("RECORD").splitlines())]
    found = {}
    if name == "keelfs":
        files = [file for file in files if ".dist-info/" in file]
        found["keelfs"] = ROOT / "keelfs"
    packages = {file.removesuffix("/__init__.py") for file in files}
    for file in files:
        if not file.startswith(("..", "__pycache__")):
            parts = file.split("/")
            prefixes = ("/".join(parts[: n + 1]) for n in range(len(parts)))
            top = next((prefix for prefix in prefixes if prefix in packages), file)
            if top not in found:
                found[top] = installed.locate_file(top)
    return found
