"""Trained networks still predict after each lossy setting of fx's own, from 4 bits up."""

import numpy as np
import pytest

from interop import networks
from support import fx, load, pack, snr_db, write_safetensors

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SETTINGS = [
    *(f"bits={bits}" for bits in [4, 6, 8, 12, 16]),
    "bits=4,unbiased",
    "bits=8,unbiased",
    "bits=6,min_size=0",
    "bits=6,unbiased,min_size=0",
    "max_error=0.002",
    "max_error=0.002,unbiased,min_size=0",
]


@pytest.fixture(scope="module", params=["wide_batch_norm", "transformer", "keras_batch_norm"])
def network(request):
    return getattr(networks, request.param)()


@pytest.fixture(scope="module")
def original_scores(network):
    return network.scores(list(network.weights.values()))


def test_the_task_is_learnt_but_not_easy(network, original_scores):
    assert 70 < network.accuracy(original_scores) < 97


def scores_after(network, settings, *flags):
    source = write_safetensors("source.safetensors", network.weights)
    command = ["model", "pack", "-i", source, "-o", "x.pbuf", "--pipeline", f"quantize:{settings}"]
    assert fx(*command, *flags).stderr == ""
    scores = network.scores(list(load("x.pbuf").values()))
    assert np.isfinite(scores).all()
    return scores


@pytest.mark.parametrize("naming", [[], ["--positional"]], ids=["named", "positional"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_predictions_hold(network, original_scores, settings, naming):
    scores = scores_after(network, settings, *naming)
    assert network.accuracy(scores) == pytest.approx(network.accuracy(original_scores), abs=1)
    # Equal accuracy could hide as many gains as losses. Close calls may go either way.
    assert np.mean(scores.argmax(1) == original_scores.argmax(1)) > 0.93


@pytest.mark.parametrize("settings", ["bits=4,min_size=0", "bits=4,unbiased,min_size=0"])
def test_four_bits_for_the_smallest_tensors_too_cost_a_little_more(
    network, original_scores, settings
):
    """In networks this small, the headers take a good part of the budget."""
    scores = scores_after(network, settings, "--positional")
    assert network.accuracy(scores) == pytest.approx(network.accuracy(original_scores), abs=1.5)


@pytest.mark.parametrize("name", ["transformer", "residual"])
def test_one_budget_does_no_worse_than_equal_bits_for_each_tensor(name):
    """A tensor that is packed by itself gets just `bits`. One rate alone would be down to luck."""
    network = getattr(networks, name)()
    weights = network.weights
    original = network.scores(list(weights.values()))
    large = [key for key, tensor in weights.items() if tensor.size >= 1024]
    gains = []
    for bits in np.linspace(1.5, 4, 21):  # Each gain is uncertain by about 1 dB.
        spec = f"quantize:bits={bits}"
        apart = {key: load(pack({key: weights[key]}, spec, "--force"))[key] for key in large}
        together = load(pack(weights, spec, "--force"))
        shared, equal = (
            snr_db(original, network.scores(list(each.values())))
            for each in (together, weights | apart)
        )
        gains.append(shared - equal)
    assert np.mean(gains) > -0.5
