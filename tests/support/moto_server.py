"""moto's server, with atomic conditions and less the work that it repeats for every request."""

import logging
import threading

import moto.backends
import moto.server
from moto.s3.responses import S3Response

respond, lock = S3Response._key_response, threading.Lock()


def respond_alone(*args):
    """moto checks a condition and writes in two steps, so two racing writers could both win."""
    with lock:  # the body has been read by now, so a stalled upload holds up no one
        return respond(*args)


S3Response._key_response = respond_alone
# It would list its own package directory each time, which is a third of what a request costs.
modules = frozenset(moto.backends.list_of_moto_modules())
moto.backends.list_of_moto_modules = lambda: modules
logging.getLogger("werkzeug").setLevel(logging.WARNING)
moto.server.main()
