"""Checkpoints as the real PyTorch writes them, and as templates that it must load again."""

import argparse
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from support import fx, fx_json, refused
from support.torch_models import assert_same, network

OLD = {"_use_new_zipfile_serialization": False}


def read(path, *options):
    fx("model", "save", "-i", path, "-o", "read.pt", "--flat", "--force", *options)
    return torch.load("read.pt", weights_only=True)


def awkward_state():
    whole = torch.arange(40.0)
    tied = torch.randn(4, 3)
    return {
        **network().state_dict(),
        "größe\n€": whole[4:10].reshape(2, 3),
        "transposed": whole[10:22].reshape(3, 4).T,
        "half": torch.randn(3).bfloat16(),
        "embedding": tied,
        "head": tied,
    }


def retrained(state):
    return {name: tensor + 1 for name, tensor in state.items()}


@pytest.mark.parametrize("container", [{}, OLD])
@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_in_both_containers(container, protocol):
    state = awkward_state()
    others = {"args": argparse.Namespace(lr=0.1, seen={1}), "huge": 2**3000, "raw": b"\0\xff"}
    torch.save({"net": state, **others}, "in.pt", pickle_protocol=protocol, **container)
    assert_same(read("in.pt"), state)


def test_an_old_checkpoint_that_is_cut_anywhere_is_refused():
    torch.save({"w": torch.ones(3), "b": torch.ones(2).long()}, "whole.pt", **OLD)
    whole = Path("whole.pt").read_bytes()
    for size in range(20, len(whole), 7):
        Path("cut.pt").write_bytes(whole[:size])
        refused("model", "verify", "cut.pt", saying="cut.pt")


@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_numpy_values(protocol):
    values = np.random.default_rng(0).normal(size=(3, 5))
    state = {
        "plain": values.astype("f4"),
        "fortran": np.asfortranarray(values),
        "big": values.astype(">f4"),
        "steps": np.float64(7),
        "empty": np.zeros((0, 2), "i8"),
    }
    torch.save(state, "in.pt", pickle_protocol=protocol)
    want = {name: np.array(a, a.dtype.newbyteorder("=")) for name, a in state.items()}
    assert_same(read("in.pt"), {name: torch.from_numpy(a) for name, a in want.items()})


def test_a_list_of_tensors_is_numbered():
    tensors = [torch.randn(2, 2), torch.randn(2)]
    for saved in tensors, {"weights": tensors, "loss": torch.tensor(0.5)}:
        torch.save(saved, "in.pt")
        assert_same(read("in.pt"), {"arr_0": tensors[0], "arr_1": tensors[1]})


def test_a_nested_list_is_not_taken_for_the_model():
    w, rest = torch.randn(2, 2), [torch.randn(2, 2), torch.randn(2)]
    for saved in [w, rest], [[w, None], rest], {"0": [w, None], "1": rest}:
        torch.save(saved, "in.pt")
        refused("model", "inspect", "in.pt", saying="choose with --select: 1")
    torch.save([{"w": w}, torch.tensor(0.5), np.random.get_state()], "in.pt")
    assert_same(read("in.pt"), {"w": w})


def training_checkpoint():
    net = network()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(5, 1, 8, 8)).sum().backward()
    optimizer.step()
    return {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}


def test_what_else_a_checkpoint_holds_is_told():
    checkpoint = training_checkpoint()
    state = checkpoint.pop("net")
    torch.save({"state_dict": state, "ema": retrained(state), **checkpoint}, "in.pt")
    listed = fx_json("model", "inspect", "in.pt", "--json")["also_holds"]
    assert [part["name"] for part in listed] == ["ema", "optimizer", "epoch"]
    notes = fx("model", "save", "-i", "in.pt", "-o", "out.pt").stderr
    assert "also holds 'ema'" in notes and "--into 'in.pt'" in notes
    assert_same(read("in.pt", "--select", "ema"), retrained(state))


def test_a_layers_packed_weights_are_not_taken_for_the_model():
    state = {"0.scale": torch.tensor(1.0), "0._packed_params": (torch.ones(2, 2), torch.ones(2))}
    torch.save(state, "in.pt")
    refused("model", "save", "-i", "in.pt", saying="packed weights of a quantized layer")


def test_extra_state_is_left_out_with_a_word():
    torch.save({"w": torch.ones(2), "0._extra_state": io.BytesIO(b"x")}, "in.pt")
    assert "0._extra_state" in fx("model", "save", "-i", "in.pt", "-o", "out.pt").stderr
    assert list(read("out.pt")) == ["w"]


@pytest.mark.parametrize("container", [{}, OLD])
def test_a_template_keeps_all_but_its_weights(container):
    checkpoint = training_checkpoint()
    state = checkpoint["net"] = awkward_state()
    torch.save(checkpoint, "template.pt", **container)
    new = {name: tensor.contiguous() for name, tensor in retrained(state).items()}
    safetensors.torch.save_file({k: v for k, v in new.items() if k != "head"}, "new.safetensors")
    fx("model", "save", "-i", "new.safetensors", "--into", "template.pt", "-o", "out.pt")

    got = torch.load("out.pt", weights_only=True, mmap=not container)
    assert_same(got["net"], new)
    assert got["net"]["head"].data_ptr() == got["net"]["embedding"].data_ptr()
    assert got["epoch"] == 3
    moments = checkpoint["optimizer"]["state"][0]
    assert_same(got["optimizer"]["state"][0], {k: torch.zeros_like(v) for k, v in moments.items()})


def test_nameless_arrays_go_by_position():
    checkpoint = training_checkpoint()
    torch.save(checkpoint, "template.pt")
    new = retrained(checkpoint["net"])
    np.savez("round.npz", *(tensor.double().numpy() for tensor in new.values()))
    fx("model", "save", "-i", "round.npz", "--into", "template.pt", "-o", "out.pt")
    assert_same(torch.load("out.pt", weights_only=True)["net"], new)


@pytest.mark.parametrize(
    "change, saying",
    [
        (lambda state: state.pop("half"), "lacks the tensor 'half'"),
        (lambda state: state.update(more=torch.ones(1)), "has the tensor 'more'"),
        (lambda state: state.update(half=torch.ones(4)), "has the shape [4]"),
        (lambda state: state.update(head=state["head"] + 1), "shares its memory"),
        (lambda state: state.update(half=torch.full((3,), 1e300, dtype=float)), "in float64"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(change, saying):
    state = awkward_state()
    torch.save(state, "template.pt")
    change(state)
    torch.save(state, "new.pt")
    refused("model", "save", "-i", "new.pt", "--into", "template.pt", "-o", "x.pt", saying=saying)


def test_rounding_to_a_template_makes_no_infinity():
    torch.save({"w": torch.ones(3)}, "template.pt")
    torch.save({"w": torch.full((3,), 1e300, dtype=float)}, "new.pt")
    into = ("--into", "template.pt", "--dtype", "float32")
    refused("model", "save", "-i", "new.pt", *into, "-o", "x.pt", saying="infinite")


def test_a_round_and_tied_weights_survive():
    torch.save(awkward_state(), "in.pt")
    tied = read("in.pt")
    assert tied["head"].data_ptr() == tied["embedding"].data_ptr()
    assert sum("/data/" in name for name in zipfile.ZipFile("read.pt").namelist()) == len(tied) - 1

    fx("model", "pack", "-i", "in.pt", "-o", "7.pbuf", "--pipeline", "zstd", "--round", 7)
    long_name = "n" * 200 + ".pt"  # PyTorch names the folder in the zip after the file.
    torch.save(awkward_state(), long_name)
    for options in [], ["--flat"], ["--into", "in.pt"], ["--into", long_name]:
        fx("model", "save", "-i", "7.pbuf", "-o", "7.pt", "--force", *options)
        assert fx_json("model", "inspect", "7.pt", "--json")["round"] == 7


@pytest.mark.parametrize("key", [(1, 2), 0.5, b"w", "a\0b"])
def test_an_odd_key_is_not_called_damage(key):
    torch.save({key: torch.ones(2)}, "in.pt")
    refused("model", "verify", "in.pt", saying="give each tensor a plain name")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2])
def test_old_quantized_storages_are_stepped_over(dtype):
    state = {f"w{i}": torch.randn(3) for i in range(8)}
    quantized = torch.quantize_per_tensor(torch.randn(6), 0.1, 0, dtype)
    torch.save({"q": quantized, **state}, "in.pt", **OLD)
    assert_same(read("in.pt", "--exclude", "q"), state)


def test_permuted_axes_are_read_or_explained():
    array = np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)
    torch.save({"w": array}, "in.pt", pickle_protocol=5)
    if b"_frombuffer" in Path("in.pt").read_bytes():  # Older NumPy makes a copy in C order.
        refused("model", "verify", "in.pt", saying="ascontiguousarray")
    else:
        assert np.array_equal(read("in.pt")["w"], array)


@pytest.mark.parametrize(("options", "stored"), [({}, 7), (OLD, None)])
def test_the_summary_has_a_round_only_if_the_template_keeps_one(options, stored):
    torch.save(network().state_dict(), "template.pt", **options)
    fx("model", "pack", "-i", "template.pt", "-o", "in.pbuf", "--pipeline", "zstd", "--round", 7)
    said = fx("model", "save", "-i", "in.pbuf", "--into", "template.pt", "-o", "out.pt").stdout
    assert ("round 7" in said) == bool(stored)
    assert fx_json("model", "inspect", "out.pt", "--json")["round"] == stored


def test_a_checkpoint_of_flare_keeps_its_round():
    for round in (1, 4):
        model = {"w": torch.full((3,), float(round))}
        torch.save({"model": model, "meta_props": {"current_round": round}}, f"{round}.pt")
        assert f"round {round} " in fx("history", "add", f"{round}.pt").stdout
    fx("model", "save", "-i", "@1", "--into", "4.pt", "-o", "copy.pt")
    assert "Round 1 is in the history already" in fx("history", "add", "copy.pt").stdout
