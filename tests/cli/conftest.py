import signal
from typing import NamedTuple

import pytest

from keelfs.cli import main


class Outcome(NamedTuple):
    status: int
    out: bytes
    errors: list[str]

    @property
    def lines(self):
        assert (self.status, self.errors) == (0, [])
        return self.out.decode().splitlines()

    @property
    def failure(self):
        assert self.status == 1 and len(self.errors) == 1 and self.errors[0].startswith("keelfs: ")
        return self.errors[0]


@pytest.fixture
def run(capfdbinary, monkeypatch, tmp_path, request):
    """Run the command in this process, in an empty directory, aimed at the test's S3 server."""
    monkeypatch.chdir(tmp_path)
    places = [name for name in ("place", "moto_place") if name in request.fixturenames]
    server = places and request.getfixturevalue(places[0]).server
    for name, value in server.settings.items() if server else ():
        monkeypatch.setenv(f"KEELFS_{name.upper()}", value)

    def run(*arguments):
        # With a setting, each run gets a client that has read the variables above.
        flags = ["--region", server.settings["region"]] if server else []
        with pytest.raises(SystemExit) as ended:
            main([*flags, *map(str, arguments)])
        out, errors = capfdbinary.readouterr()
        return Outcome(ended.value.code, out, errors.decode().splitlines())

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
