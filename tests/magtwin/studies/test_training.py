from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import learn
import magtwin
from magtwin.studies.conditions import Condition, Conditions

PAIR = "*lstm1-plates-fixed"


def weights(networks):
    return {
        name: torch.cat([it.flatten() for it in trained.model.network.parameters()])
        for name, trained in networks.items()
    }


def test_a_study_that_is_broken_off_and_goes_on_in_two_processes_ends_the_same(tmp_path):
    @contextmanager
    def stage(title):
        def progress(done, total):
            raise KeyboardInterrupt

        yield progress

    whole = weights(magtwin.study_networks("plates", only=[PAIR]))
    with pytest.raises(KeyboardInterrupt):
        magtwin.study_networks("plates", only=[PAIR], folder=tmp_path, stage=stage)
    assert len(list(tmp_path.rglob("checkpoint*"))) == 1
    resumed = weights(magtwin.study_networks("plates", only=[PAIR], folder=tmp_path, workers=2))
    assert len(resumed) == 2 and not list(tmp_path.rglob("checkpoint*"))
    torch.testing.assert_close(resumed, whole)
    magtwin.study_networks("plates", only=[PAIR], folder=tmp_path, stage=stage)  # Trains nothing.


def test_one_network_runs_alone_with_those_that_it_starts_from(cli):
    done = cli("study", "coil-map", "--only", "fcnn-0.5", "--json")
    assert [*done.json["networks"]] == ["fcnn-1", "fcnn-0.5"]
    first, second = (
        learn.load_model(Path(done.json["folder"], it)).network.layers[0].weight.flatten()
        for it in done.json["networks"]
    )
    assert not torch.equal(first, second)
    assert torch.corrcoef(torch.stack([first, second]))[0, 1] > 0.7
    refused = cli("study", "coil-map", "--only", "fcn-0")
    assert refused.status == 2 and "did you mean fcnn-0" in refused.err.replace("'", "")


def test_a_condition_reproduces_a_paper_only_if_every_figure_is_near():
    rows = [
        (Condition(title), {"detection": detection, "class": label})
        for title, detection, label in [("a", 0.99, 0.9), ("b", 0.98, 0.97), ("c", 0.9, 0.98)]
    ]
    assert 'under "b".' in Conditions("", rows, {"detection": 0.99, "class": 0.98}).verdict
    assert "no condition" in Conditions("", rows[::2], {"detection": 0.99, "class": 0.98}).verdict


def test_exactly_two_points_off_is_near():
    assert Conditions("", [(Condition("a"), {"class": 0.92})], {"class": 0.9}).reproducing
