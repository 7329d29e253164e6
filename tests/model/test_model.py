import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.machine import Model

each_cache = pytest.mark.parametrize("cache", [True, False], ids=["cached", "uncached"])


def compare_with_model(place, cache, runs):
    options = settings(
        max_examples=runs, stateful_step_count=30, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Model(place, cache), settings=options)


@each_cache
def test_against_a_dictionary(place, cache):
    compare_with_model(place, cache, {"moto": 3, "minio": 25}.get(place.kind, 15))


@pytest.mark.soak
@pytest.mark.timeout(3600)
@each_cache
def test_against_a_dictionary_at_length(place, cache):
    compare_with_model(place, cache, {"moto": 60, "minio": 300}.get(place.kind, 600))
