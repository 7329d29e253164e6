"""For tests that start the ranks of a `torch.distributed` job."""

import socket

GLOO_ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
    "OMP_NUM_THREADS": "1",
}
