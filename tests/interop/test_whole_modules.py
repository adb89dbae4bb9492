"""Whole modules and TorchScript, against PyTorch's own state_dict(); and what modules note there."""

import collections
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao.quantization import MinMaxObserver, quantize_dynamic

from support import fx, refused
from support.torch_models import assert_same, network

pytestmark = pytest.mark.filterwarnings("ignore")
SAVE = ("model", "save", "-i", "in.pt", "-o", "out.pt", "--force")


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torch.randn(2)
        self.body = network()
        self.register_buffer("kept", torch.randn(2))
        self.register_buffer("transient", torch.randn(2), persistent=False)
        self.first = self.again = nn.Linear(2, 2, bias=False)
        self.tied = nn.Linear(2, 2)
        self.tied.weight = self.first.weight
        self.recurrent = nn.LSTM(2, 2)
        self.scale = nn.Parameter(torch.randn(2))

    def forward(self, x):
        return self.tied(self.again(self.body(x))) * self.scale + self.plain + self.transient


def read(*options):
    fx(*SAVE, *options)
    return torch.load("out.pt", weights_only=True)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_module_has_the_entries_of_its_state_dict(protocol, zipped):
    inner = Awkward()
    inner.register_module("absent", None)
    inner.normed = nn.utils.spectral_norm(nn.Linear(2, 3))
    inner.listed = nn.ParameterList([torch.randn(1), torch.randn(2)])
    for module in inner, nn.DataParallel(inner):
        torch.save(module, "in.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        assert_same(read(), module.state_dict())


def test_a_compiled_module():
    compiled = torch.compile(network(), backend="eager")
    torch.save(compiled, "in.pt")
    assert_same(read(), compiled.state_dict())


def test_a_module_under_a_key():
    model, ema = network(), Awkward().half()
    torch.save({"epoch": 3, "model": None, "ema": ema, "optimizer": None}, "in.pt")
    assert_same(read(), ema.state_dict())
    torch.save({"model": model, "ema": ema, "part": ema.body}, "in.pt")
    assert "also holds 'ema'" in fx(*SAVE).stderr
    assert_same(read(), model.state_dict())
    assert_same(read("--select", "ema"), ema.state_dict())
    assert_same(read("--select", "part"), ema.body.state_dict())


def test_only_code_from_outside_pytorch_is_a_doubt():
    for module in network(), nn.TransformerEncoderLayer(2, 1, 2, activation="gelu"):
        torch.save(module, "in.pt")
        assert_same(read("--strict"), module.state_dict())
    for make in scripted, traced:
        make().save("in.pt")
        fx(*SAVE, "--strict")
    module.hidden = print
    torch.save(module, "in.pt")
    refused(*SAVE, "--strict", saying="print")


def scripted():
    return torch.jit.script(Awkward())


def traced():
    return torch.jit.trace(Awkward().eval(), torch.ones(2, 1, 8, 8))


@pytest.mark.parametrize("make", [Awkward, scripted, traced])
def test_a_module_is_read_and_is_a_template(make):
    if make is Awkward:
        torch.save(make(), "in.pt")
    else:
        make().save("in.pt")
    load = torch.jit.load if make is not Awkward else lambda p: torch.load(p, weights_only=False)
    state = load("in.pt").state_dict()
    assert_same(read(), state)
    new = {name: tensor + 1 for name, tensor in state.items()}
    torch.save(new, "new.pt")
    fx("model", "save", "-i", "new.pt", "--into", "in.pt", "-o", "filled.pt")
    assert_same(load("filled.pt").state_dict(), new)


def hook(*_):
    pass


def test_a_module_whose_state_dict_takes_code_is_refused():
    quantized = quantize_dynamic(network())
    torch.save(quantized, "in.pt")
    refused(*SAVE, saying="packed weights of a quantized layer")
    torch.jit.script(quantized).save("in.pt")
    refused(*SAVE, saying="packed weights of a quantized layer")
    torch.jit.freeze(torch.jit.script(network().eval())).save("in.pt")
    refused(*SAVE, saying="before torch.jit.freeze")
    hooked = network()
    hooked[1]._register_state_dict_hook(hook)
    torch.save(hooked, "in.pt")
    refused(*SAVE, saying="BatchNorm2d makes its state dict with a hook")


def test_sharing_cannot_unfold_without_end():
    module = nn.Linear(1, 1)
    for _ in range(40):
        module = nn.Sequential(module, module)
    torch.save(module, "in.pt")
    refused(*SAVE, saying="unfold to more than the limit")
    module = nn.Linear(1, 1)
    module.itself = module
    torch.save(module, "in.pt")
    refused(*SAVE, saying="contains itself")


def test_an_optimizers_file_is_called_that():
    net = network()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(5, 1, 8, 8)).sum().backward()
    optimizer.step()
    for saved in (
        optimizer.state_dict(),
        {"optimizer": optimizer.state_dict(), "step": 1},
        optimizer,
    ):
        torch.save(saved, "in.pt")
        refused("model", "inspect", "in.pt", saying="it is an optimizer's state, not a model")


def test_tensors_in_a_bare_pickle_are_explained():
    Path("in.pt").write_bytes(pickle.dumps(network().state_dict()))
    refused(*SAVE, saying="pickled without torch.save")


EXTRA = {"t": 0.07, "on": True, "n": [-1, 2**40, None], "é": ((), collections.OrderedDict(a="b"))}


class WithExtra(nn.Module):
    def get_extra_state(self):
        return EXTRA

    def set_extra_state(self, state):
        self.given = state


def noted(eps):
    return nn.Sequential(MinMaxObserver(eps=eps), WithExtra(), nn.Linear(2, 2))


def test_a_copy_keeps_metadata_and_extra_state():
    want = noted(1e-3).state_dict()
    wrapped = nn.DataParallel(noted(1e-3)).state_dict()
    for saved, options in (want, []), (wrapped, ["--rename", "module.="]):
        torch.save({"state_dict": saved}, "in.pt")
        got, model = read(*options), noted(1e-5)
        model.load_state_dict(got)
        assert got._metadata == want._metadata
        assert model[0].eps == want["0.eps"]
        assert repr(model[1].given) == repr(EXTRA)
    assert "module.2" not in read("--exclude", "module.2.*")._metadata
