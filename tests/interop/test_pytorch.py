"""fx's checkpoints in the real PyTorch and safetensors."""

import numpy as np
import pytest
import safetensors.torch
import torch

from support import fx, proto


def network():
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Linear(6, 2)
    )
    net(torch.randn(5, 1, 8, 8))
    return net


def assert_same(got, want):
    assert list(got) == list(want)
    for name, tensor in want.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        assert bits(got[name]) == bits(tensor), name


def bits(tensor):
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.reshape(-1).view(torch.uint8).numpy().tobytes()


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
    loaded = torch.load("it's.pt", weights_only=True)
    if not flat:
        assert list(loaded) == ["model_state_dict", "optimizer_state_dict"]
        assert loaded["optimizer_state_dict"] == {}
    assert_same(loaded if flat else loaded["model_state_dict"], want)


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
        assert file.metadata() == {"round": "12"}
        assert file.get_tensor("scalar") == np.float32(2.5)
