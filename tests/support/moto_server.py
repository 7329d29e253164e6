"""moto's server, less the work that it repeats for every request."""

import logging

import moto.backends
import moto.server

# It would list its own package directory each time, which is a third of what a request costs.
modules = frozenset(moto.backends.list_of_moto_modules())
moto.backends.list_of_moto_modules = lambda: modules
logging.getLogger("werkzeug").setLevel(logging.WARNING)
moto.server.main()
