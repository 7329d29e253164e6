from tests.support.fault_fixtures import (  # noqa: F401
    dead_end,
    minio_wire,
    moto_wire,
    no_backoff,
    wire,
)
