"""How many random histories a state machine runs: a few fixed ones, or GPUMEND_MODEL_RUNS new ones."""

import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

RUNS = int(os.environ.get("GPUMEND_MODEL_RUNS", 0))
PARTS = 10 if RUNS else 1
in_parts = pytest.mark.parametrize("part", range(PARTS))
"""A long run is split, so that it uses every core. Each part has a seed of its own."""


def run_part(machine, *, steps, steps_if_long):
    chosen = settings(
        max_examples=RUNS // PARTS or 30,
        stateful_step_count=steps_if_long if RUNS else steps,
        derandomize=not RUNS,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)
