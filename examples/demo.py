"""Save and load a checkpoint, and show what a cold and a warm read cost.

With no argument it runs on local disk, in memory and on an S3 that it starts on loopback.
Given a URL, it runs in a new directory below that, and removes the directory afterwards.
"""

import logging
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

import keelfs
from keelfs import tensors

T = TypeVar("T")


def measured(client: keelfs.Client, label: str, action: Callable[[], T]) -> T:
    before, began = client.stats(), time.perf_counter()
    result = action()
    milliseconds = (time.perf_counter() - began) * 1000
    spent = {name: count - before[name] for name, count in client.stats().items()}
    print(
        f"  {label:<10}{milliseconds:8.1f} ms   requests: {spent['requests']:<3}"
        f"fetched: {spent['bytes_read']:>11,} bytes"
    )
    return result


def demonstrate(client: keelfs.Client, below: str) -> None:
    random = np.random.default_rng(0)
    model = {f"layer{n}.weight": random.random((512, 1024), np.float32) for n in range(8)}
    directory = f"{below.removesuffix('/')}/keelfs-demo-{uuid.uuid4().hex[:8]}"
    url = f"{directory}/model.safetensors"
    print(url)
    measured(client, "save", lambda: tensors.save(url, model, client=client))
    try:
        for label in ("cold load", "warm load"):
            loaded = measured(client, label, lambda: tensors.load(url, client=client))
            if not all(np.array_equal(loaded[name], model[name]) for name in model):
                sys.exit("The loaded tensors differ from the saved ones.")
        print("  Both loads equal what was saved.\n")
    finally:
        client.rmtree(directory)


@contextmanager
def embedded_s3() -> Iterator[keelfs.Client]:
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        client = keelfs.Client(
            endpoint_url=endpoint, region="us-east-1", access_key="demo", secret_key="demo"
        )
        client.backend("s3://demo").create_bucket("s3://demo")
        yield client
    finally:
        server.stop()


def main() -> None:
    if len(sys.argv) > 1:
        return demonstrate(keelfs.Client(), sys.argv[1])
    # Local and memory files need no cache. It is turned on here to show it at work.
    with tempfile.TemporaryDirectory() as directory:
        demonstrate(keelfs.Client(cache=True), directory)
    demonstrate(keelfs.Client(cache=True), "memory://demo")
    with embedded_s3() as client:
        demonstrate(client, "s3://demo")


if __name__ == "__main__":
    try:
        main()
    except (OSError, keelfs.SettingError) as error:
        sys.exit(f"demo: {error}")
