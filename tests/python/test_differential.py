"""A quick run of the differential test; differential/__init__.py explains it."""

import pytest
from differential.choices import RULES
from differential.trial import try_seed

SEEDS_PER_CASE = 50


@pytest.mark.parametrize("first", range(0, 300, SEEDS_PER_CASE))
def test_random_graphs(first):
    confirmed = [op for seed in range(first, first + SEEDS_PER_CASE) for op in try_seed(seed)]
    assert len(confirmed) > 2 * SEEDS_PER_CASE


@pytest.mark.parametrize("op", sorted(RULES))
def test_a_peer_confirms_every_operator(op):
    assert any(try_seed(seed, [op]) for seed in range(60))
