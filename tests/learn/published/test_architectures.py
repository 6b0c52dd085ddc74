import pytest
import torch

from learn.published.architectures import (
    Recurrent,
    map_network,
    needle_network,
    parameter_count,
    resnet18,
)

# The plates paper's counts for 3, 5, 7 and 9 layers.
RECURRENT = {
    ("LSTM", False): [83_334, 149_382, 215_430, 281_478],
    ("LSTM", True): [58_758, 108_422, 158_086, 207_750],
    ("GRU", False): [63_174, 113_094, 163_014, 212_934],
    ("GRU", True): [44_742, 82_374, 120_006, 157_638],
}
ONE_LAYER = dict(zip(RECURRENT, [16_908, 8716, 12_876, 6732], strict=True))


def test_the_dense_networks_have_their_published_sizes():
    assert parameter_count(map_network()) == 3_503_750
    assert parameter_count(needle_network()) == 2337


@pytest.mark.parametrize(("cell", "bidirectional"), RECURRENT)
def test_the_recurrent_networks_have_their_published_sizes(cell, bidirectional):
    counts = [parameter_count(Recurrent(cell, n, bidirectional)) for n in (1, 3, 5, 7, 9)]
    assert counts[1:] == RECURRENT[cell, bidirectional]
    # The paper's one-layer models end in a 1 → 6 head, and ours in the same 64 → 6 as the rest.
    assert counts[0] - (64 * 6 + 6) == ONE_LAYER[cell, bidirectional] - (6 + 6)


def test_torchs_second_bias_is_there_but_stays_zero():
    network = Recurrent("LSTM", 9, bidirectional=True)
    assert sum(p.numel() for p in network.parameters()) == 210_054
    assert not any(p.any() for p in network.parameters() if not p.requires_grad)


def test_the_resnet_is_resnet_18_with_another_stem_and_head():
    usual, stem, head = 11_689_512, 7 * 7 * 3 * 64, 512 * 1000 + 1000
    network = resnet18()
    assert parameter_count(network) == usual - stem - head + 3 * 3 * 4 * 64 + 512 * 3 + 3
    assert network(torch.zeros(2, 4, 101, 8)).shape == (2, 3)
