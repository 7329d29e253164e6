import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.machine import Model
from tests.model.mirrors import Mirrors

each_cache = pytest.mark.parametrize("cache", [True, False], ids=["cached", "uncached"])


def run(machine, runs, steps=30):
    options = settings(
        max_examples=runs, stateful_step_count=steps, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(machine, settings=options)


def compare_with_model(place, cache, runs):
    run(lambda: Model(place, cache), runs)


def test_sync_mirrors(place, tmp_path):
    run(lambda: Mirrors(place, tmp_path), {"moto": 3, "minio": 25}.get(place.kind, 6), steps=12)


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_sync_mirrors_at_length(place, tmp_path):
    run(lambda: Mirrors(place, tmp_path), {"moto": 40}.get(place.kind, 200))


@each_cache
def test_against_a_dictionary(place, cache):
    compare_with_model(place, cache, {"moto": 3, "minio": 25}.get(place.kind, 15))


@pytest.mark.soak
@pytest.mark.timeout(3600)
@each_cache
def test_against_a_dictionary_at_length(place, cache):
    compare_with_model(place, cache, {"moto": 60, "minio": 300}.get(place.kind, 600))
