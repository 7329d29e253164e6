"""A web server on loopback."""

import pytest

from tests.web.web_server import web_server


@pytest.fixture
def web():
    with web_server() as site:
        yield site
