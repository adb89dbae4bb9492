"""What NumPy saves besides plain arrays in an npz: Flower's rounds, lone arrays and odd names."""

import io
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import assert_identical, fx, gaussian, load, refused, with_little_memory

ARRAYS = [gaussian(3, 4), np.asfortranarray(gaussian(2, 5, seed=1)), np.arange(3)]
NUMBERED = {f"arr_{i}": np.ascontiguousarray(array) for i, array in enumerate(ARRAYS)}


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.fixture
def parameters(monkeypatch):
    """Pickles as Flower's class of that name does."""
    module = types.ModuleType("flwr.common.typing")
    module.Parameters = type("Parameters", (), {"__module__": module.__name__})
    for name in "flwr", "flwr.common", module.__name__:
        monkeypatch.setitem(sys.modules, name, module)
    value = module.Parameters()
    value.tensors, value.tensor_type = [as_npy(array) for array in ARRAYS], "numpy.ndarray"
    return value


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_each_way_to_save_a_round(parameters, save):
    for members in [parameters], [parameters, {"loss": 1.0}], [(parameters, {})]:
        save("round.npz", *members)
        assert_identical(load("round.npz"), NUMBERED)
    save("ragged.npz", np.array([*ARRAYS, None], dtype=object)[:-1])
    assert_identical(load("ragged.npz"), NUMBERED)


def test_a_doubtful_round_is_refused(parameters):
    np.savez("two.npz", parameters, parameters)
    refused("model", "verify", "two.npz", saying="more than one model")
    parameters.tensors[1] = parameters.tensors[1][:-1]
    np.savez("short.npz", parameters)
    refused("model", "verify", "short.npz", saying="tensor 1 of its Parameters")


@pytest.mark.parametrize(("save", "name"), [(np.save, "list.npy"), (np.savez, "list.npz")])
def test_an_array_of_text_keeps_its_place_in_a_list(save, name):
    save(name, np.array([ARRAYS[0], np.array(["cat"]), ARRAYS[2], None], dtype=object)[:-1])
    refused("model", "save", "-i", name, "-o", "x.npz", saying="'arr_1' would be lost")
    assert_identical(load(name, "--exclude", "arr_1"), {"arr_0": ARRAYS[0], "arr_2": ARRAYS[2]})


def test_lists_of_text_beside_a_round(parameters):
    labels = np.array([np.array(["cat"]), np.array(["dog", "hen"])], dtype=object)
    np.savez("round.npz", labels, parameters)
    assert_identical(load("round.npz"), NUMBERED)


def test_a_lone_array():
    for array in ARRAYS:
        np.save("one.npy", array)
        assert_identical(load("one.npy"), {"arr_0": np.ascontiguousarray(array)})


def test_a_lone_dict_of_arrays():
    named = {"conv.weight": ARRAYS[0], "conv.bias": ARRAYS[2]}
    np.save("dict.npy", named)
    assert_identical(load("dict.npy"), named)
    np.save("mixed.npy", {**named, "nested": named})
    refused("model", "verify", "mixed.npy", saying="object array")


def test_a_round_is_no_template(parameters):
    np.savez("round.npz", parameters, {"confusion": np.eye(2)})
    assert "--into" not in fx("model", "save", "-i", "round.npz", "-o", "plain.npz").stderr
    into = ("--into", "round.npz", "-o", "copy.npz")
    refused("model", "save", "-i", "plain.npz", *into, saying="a pickle of arrays")


def test_a_lone_array_is_no_template():
    np.save("one.npy", ARRAYS[0])
    into = ("--into", "one.npy", "-o", "copy.npy")
    refused("model", "save", "-i", "one.npy", *into, saying="a lone array")


def test_names_with_control_characters_come_back():
    arrays = {"a\x01b": ARRAYS[0], "é\x1b": ARRAYS[2]}
    np.savez("odd.npz", **arrays)
    fx("model", "save", "-i", "odd.npz", "-o", "again.npz")
    assert_identical(load("again.npz"), arrays)


def test_a_deflated_fortran_array_of_several_windows():
    array = np.asfortranarray(np.add.outer(np.arange(2100.0), np.arange(2100.0) * 4096))
    with zipfile.ZipFile("large.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("w.npy", as_npy(array))
    assert np.array_equal(load("large.npz")["w"], array)


@pytest.mark.parametrize("opcode", [b"N", b"(", b"2"])
def test_a_pickle_past_its_limit_is_refused_in_little_memory(opcode):
    with zipfile.ZipFile("huge.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("m/data.pkl", b"\x80\x02N" + opcode * 20_000_001 + b".")
    refused("model", "inspect", "huge.pt", saying="limit of 20000000", **with_little_memory(256))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_bare_pickle_of_arrays(protocol):
    named = dict(zip("cab", NUMBERED.values()))
    for saved, want in (ARRAYS, NUMBERED), (named, named), ({"net": named, "epoch": 1}, named):
        Path("in.pkl").write_bytes(pickle.dumps(saved, protocol))
        fx("model", "save", "-i", "in.pkl", "-o", "out.npz", "--force")
        assert_identical(dict(np.load("out.npz")), want)


def test_a_pickle_that_is_not_the_whole_file_is_refused():
    whole = pickle.dumps(ARRAYS)
    for content, words in (whole * 2, "more follows its pickle"), (whole[:-9], "cut short"):
        Path("in.pkl").write_bytes(content)
        refused("model", "inspect", "in.pkl", saying=words)


def test_a_part_of_a_pickle_is_not_taken_for_the_model():
    for saved in [ARRAYS[0], ARRAYS[1:]], [[ARRAYS[0], None], ARRAYS[1:]]:
        Path("in.pkl").write_bytes(pickle.dumps(saved))
        refused("model", "inspect", "in.pkl", saying="choose with --select: 1")


def test_one_array_is_written_as_npy():
    np.savez("in.npz", *ARRAYS)
    save = ("model", "save", "-i", "in.npz", "-o", "out.npy")
    refused(*save, saying="holds one array, and the model has 3")
    fx(*save, "--include", "arr_1")
    assert_identical({"w": np.load("out.npy")}, {"w": NUMBERED["arr_1"]})
