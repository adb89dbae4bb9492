"""fx's checkpoints in the real PyTorch and safetensors."""

import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from support import fx, proto, refused
from support.torch_models import assert_same, network


def every_dtype():
    names = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
        complex64 float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu"""
    values = torch.arange(24.0).reshape(2, 3, 4) * 1.7
    tensors = {name: values.to(getattr(torch, name), copy=True) for name in names.split()}
    return {**tensors, "scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "größe": values}


@pytest.mark.parametrize("flat", [[], ["--flat"]])
def test_the_printed_line_loads_a_federations_model(flat):
    want = network().state_dict()
    proto.write("in.pbuf", proto.plain_model({name: value.numpy() for name, value in want.items()}))
    result = fx("model", "save", "-i", "in.pbuf", "-o", "it's.pt", *flat)

    model = network()
    torch.nn.init.zeros_(model[0].weight)
    exec(result.stdout.splitlines()[-1].strip(), {"torch": torch, "model": model})
    assert_same(model.state_dict(), want)
    assert_same(torch.load("it's.pt", weights_only=True), want)


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_reaches_pytorch(mmap):
    safetensors.torch.save_file(every_dtype(), "in.safetensors")
    fx("model", "save", "-i", "in.safetensors", "-o", "out.pt", "--flat")
    got = torch.load("out.pt", weights_only=True, mmap=mmap)
    assert_same({name: got[name] for name in every_dtype()}, every_dtype())
    assert all(tensor.data_ptr() % 64 == 0 for tensor in got.values())


def test_every_dtype_and_the_round_reach_safetensors():
    safetensors.torch.save_file(every_dtype(), "in.safetensors")
    fx(
        "model",
        "pack",
        "-i",
        "in.safetensors",
        "-o",
        "mid.pbuf",
        "--pipeline",
        "zstd",
        "--round",
        12,
    )
    fx("model", "save", "-i", "mid.pbuf", "-o", "out.safetensors")
    got = safetensors.torch.load_file("out.safetensors")
    assert_same({name: got[name] for name in every_dtype()}, every_dtype())
    with safetensors.safe_open("out.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt", "round": "12"}
        assert file.get_tensor("scalar") == np.float32(2.5)


def through_fx(checkpoint, *options, **saving):
    torch.save(checkpoint, "in.pt", **saving)
    fx("model", "save", "-i", "in.pt", "-o", "out.pt", "--flat", "--force", *options)
    return torch.load("out.pt", weights_only=True)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_every_dtype_is_read(protocol):
    tensors = {**every_dtype(), "complex128": torch.randn(3, dtype=torch.complex128)}
    assert_same(through_fx(tensors, pickle_protocol=protocol), tensors)


def test_views_and_parameters_are_read():
    base = torch.randn(6, 8, 10)
    tagged = torch.ones(2)
    tagged.note = "has attributes"
    views = {
        "base": base,
        "tied": base,
        "row": base[3],
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1::2, ::3, 2:7],
        "expanded": base[0, 0].expand(4, 10),
        "overlapping": base.as_strided((5, 5), (1, 1), 3),
        "one": base[2, 3, 4],
        "none": base[:0].transpose(0, 1),
        "parameter": torch.nn.Parameter(base[1].T),
        "tagged": tagged,
        "larger than a window": torch.randn(3, 1700, 1801).permute(0, 2, 1),
    }
    assert_same(through_fx(views), views)


def test_a_checkpoint_saved_without_crcs():
    torch.serialization.set_crc32_options(False)
    try:
        assert_same(through_fx(network().state_dict()), network().state_dict())
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("key", ["model_state_dict", "state_dict", "model"])
def test_the_state_dict_is_found(key):
    state = network().state_dict()
    checkpoint = {
        "epoch": 3,
        "args": argparse.Namespace(lr=np.float32(1)),
        "optimizer": {"state": {0: {"m": torch.ones(1)}}},
        key: state,
    }
    assert_same(through_fx(checkpoint), state)


SAVE = ("model", "save", "-i", "in.pt", "-o", "x.safetensors")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: (torch.ones(2), None),
        lambda: [[1, torch.ones(2)]],
        lambda: [np.ones(2)],
        lambda: {"a": {"b": torch.ones(2)}},
        lambda: argparse.Namespace(w=torch.ones(2)),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    ],
)
def test_what_holds_a_tensor_is_left_out_only_on_request(make):
    kept, part = {"w": torch.ones(3)}, make()
    checkpoint = {"model": {**kept, "x1": part, "x2": part}}
    assert_same(through_fx(checkpoint, "--exclude", "x*"), kept)
    assert_same(through_fx(checkpoint, "--include", "w"), kept)
    refused(*SAVE, "--exclude", "x1", saying="'x2' would be lost")
    refused("model", "pack", "-i", "in.pt", "-o", "x.pbuf", saying="'x1' would be lost")
    refused("model", "aggregate", "in.pt", "out.pt", "-o", "x.npz", saying="'x1' would be lost")
    refused("model", "diff", "in.pt", "out.pt", saying="'x1' would be lost")
    verified = fx("model", "verify", "in.pt", status=1)
    assert "'x1' would be lost" in verified.stdout + verified.stderr
    assert "'x2' cannot be read" in fx("model", "inspect", "in.pt").stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layer", [torch.nn.Linear, torch.nn.LSTM])
def test_a_dynamically_quantized_model_is_refused(layer):
    net = torch.nn.Sequential(layer(4, 4), torch.nn.LayerNorm(4))
    torch.save(torch.ao.quantization.quantize_dynamic(net).state_dict(), "in.pt")
    refused(*SAVE, saying="packed weights of a quantized layer")


def test_an_optimizer_among_the_weights_is_not_of_the_model():
    kept = {"w": torch.ones(3)}
    optimizer = {"state": {0: {"m": torch.ones(3)}}, "param_groups": []}
    assert_same(through_fx({**kept, "optimizer": optimizer, "sizes": [1, (2, 3)]}), kept)


def test_select_settles_an_ambiguity():
    state = network().state_dict()
    assert_same(
        through_fx(
            {"model": {"w": torch.ones(1)}, "state_dict": state, "e.m": {"a": state}},
            "--select",
            "e.m.a",
        ),
        state,
    )
    refused(*SAVE, saying="--select: model, state_dict")
    refused(*SAVE, "--select", "ema", saying="no state dict at 'ema'")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("it-ran",)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda: torch.save({"model": Payload()}, "in.pt"), "a pickled object (posix.mkdir)"),
        (lambda: torch.save({"w": torch.ones(1), "x": Payload()}, "in.pt"), "posix.mkdir"),
        (lambda: torch.save({"w": torch.eye(2).to_sparse()}, "in.pt"), "not a dense tensor"),
        (
            lambda: torch.save({"w": torch.ones(2, dtype=torch.cfloat).conj()}, "in.pt"),
            "conjugated",
        ),
        (lambda: torch.save({"epoch": 1}, "in.pt"), "no state dict"),
    ],
)
def test_what_is_not_a_state_dict_is_explained(save, words):
    save()
    refused(*SAVE, saying=words)
    assert not Path("it-ran").exists()


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"],
)
def test_casts_round_as_pytorch_does(name):
    dtype = getattr(torch, name)
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    values = torch.cat(
        [
            halves.view(torch.float16).float(),
            halves.view(torch.bfloat16).float(),
            torch.randn(10**5),
        ]
    )
    values = values[values.abs() <= torch.finfo(dtype).max]
    narrow = through_fx({"w": values}, "--dtype", name)
    assert_same(narrow, {"w": values.to(dtype)})
    assert_same(through_fx(narrow, "--dtype", "float32"), {"w": narrow["w"].float()})


@pytest.mark.parametrize("name", ["e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz", "e8m0fnu"])
def test_every_float8_widens_as_in_pytorch(name):
    codes = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    got = through_fx({"w": codes}, "--dtype", "float32")["w"]
    torch.testing.assert_close(got, codes.float(), rtol=0, atol=0, equal_nan=True)


def test_the_counter_survives_a_narrow_dtype():
    got = through_fx({"bn.num_batches_tracked": torch.tensor(4099.0)}, "--dtype", "bf16")
    assert_same(got, {"bn.num_batches_tracked": torch.tensor(4099)})


def test_a_loss_beside_the_model_is_not_taken_for_it():
    torch.save({"net": {"w": torch.ones(5)}, "loss": torch.tensor(0.3)}, "net.pt")
    assert "1 tensor, 5 parameters" in fx("model", "save", "-i", "net.pt").stdout
    torch.save({"net": {"w": torch.ones(5)}, "head": torch.ones(2)}, "two.pt")
    refused("model", "save", "-i", "two.pt", "-o", "x.pt", saying="--select: ., net")
