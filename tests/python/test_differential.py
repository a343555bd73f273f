"""A quick run of the differential test; differential/__init__.py explains it."""

import pytest
from differential.choices import RULES
from differential.control import try_control_seed
from differential.hostile import try_hostile_seed
from differential.layers import try_layers_seed
from differential.trial import try_seed

SEEDS_PER_CASE = 50


@pytest.mark.parametrize("first", range(0, 300, SEEDS_PER_CASE))
def test_random_graphs(first):
    confirmed = [op for seed in range(first, first + SEEDS_PER_CASE) for op in try_seed(seed)]
    assert len(confirmed) > 2 * SEEDS_PER_CASE


@pytest.mark.parametrize("op", sorted(RULES))
def test_a_peer_confirms_every_operator(op):
    assert any(try_seed(seed, [op]) for seed in range(60))


def test_damaged_nodes_end_in_a_result_or_an_error():
    assert len({op for seed in range(1000) for op in try_hostile_seed(seed)}) > 100


def test_random_networks_of_wide_layers():
    kernels = {kernel for seed in range(200) for kernel in try_layers_seed(seed)}
    assert kernels >= {"depth-first", "depthwise", "implicit", "table", "transposed", "winograd"}


def test_random_control_flow():
    confirmed = [op for seed in range(150) for op in try_control_seed(seed)]
    assert min(map(confirmed.count, ["If", "Loop", "Scan", "SequenceMap", "SequenceInsert"])) > 30
