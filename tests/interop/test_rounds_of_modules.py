"""Rounds whose results PyTorch's own modules judge."""

import pytest
import torch
from torch import nn

from support import fx, refused


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
@pytest.mark.parametrize(("kind", "axis"), [(nn.Conv1d, 0), (nn.ConvTranspose1d, 1)])
def test_a_layer_with_spectral_norm_comes_out_with_a_norm_of_one(wrap, kind, axis):
    signal = torch.ones(1, 32, 5)
    for site in range(3):
        torch.manual_seed(0)
        layer = wrap(kind(32, 32, 3))
        torch.manual_seed(site + 1)
        with torch.no_grad():
            for parameter in layer.parameters():
                parameter += 0.04 * torch.randn_like(parameter)
            for _ in range(30):
                layer(signal)
        torch.save(layer.state_dict(), f"{site}.pt")
    fx("model", "aggregate", "0.pt", "1.pt", "2.pt", "--into", "0.pt", "-o", "next.pt")
    layer.load_state_dict(torch.load("next.pt"))
    layer.eval()(signal)
    norm = torch.linalg.matrix_norm(layer.weight.detach().transpose(0, axis).flatten(1), 2)
    assert norm.item() == pytest.approx(1, abs=1e-3)


def test_a_template_may_not_bring_its_old_average_along():
    for site in "ab":
        state = {"w": torch.arange(9) / 7 + ord(site) / 1000}
        torch.save({"state_dict": state, "state_dict_ema": {"w": state["w"] / 2}}, f"{site}.pt")
    command = "model", "aggregate", "a.pt", "b.pt", "--into", "a.pt", "-o", "next.pt"
    refused(*command, saying=["state_dict_ema", "--select", "--allow old-weights"])
    fx(*command, "--allow", "old-weights")
    command = "model", "save", "-i", "next.pt", "--into", "b.pt", "-o", "b-next.pt"
    refused(*command, saying=["state_dict_ema", "--allow old-weights"])
    fx(*command, "--allow", "old-weights")
