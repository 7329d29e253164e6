"""Every row, by name. These modules import no contender until it runs."""

from benchmarks.rows import (
    busy,
    checkpoints,
    datasets,
    folders,
    large_objects,
    listings,
    loaders,
    local,
    manifests,
    models,
    other_stores,
    records,
    small_objects,
    stalls,
    start_up,
    trees,
)

_MODULES = (
    *(busy, models, large_objects, small_objects, listings, datasets, loaders),
    *(checkpoints, stalls, folders, trees, records, local, manifests, other_stores, start_up),
)
ROWS = {row.name: row for module in _MODULES for row in module.ROWS}
