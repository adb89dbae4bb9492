"""Valid files that few people write are opened, or refused for their real cause."""

import io
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from support import fx, gaussian, refused

SAVE = ("model", "save", "-o", "out.npz", "-i")


def assert_opens_or_names(path, cause, values):
    """Which it is depends on how libzip and libhdf5 were built."""
    result = fx(*SAVE, path, status=None)
    if result.returncode == 0:
        assert np.array_equal(*np.load("out.npz").values(), values)
    else:
        assert cause in result.stderr and "damaged" not in result.stderr


@pytest.mark.parametrize("values", [gaussian(100), np.zeros(500_000)])
@pytest.mark.parametrize("method", ["bzip2", "LZMA"])
def test_zip_methods(method, values):
    array = io.BytesIO()
    np.save(array, values)
    with zipfile.ZipFile("m.npz", "w", getattr(zipfile, f"ZIP_{method.upper()}")) as archive:
        archive.writestr("a.npy", array.getvalue())
    assert_opens_or_names("m.npz", method, values)


@pytest.mark.parametrize(
    ("libver", "compression", "cause"), [(None, "lzf", "'lzf'"), ("latest", "gzip", "newer")]
)
def test_hdf5_filters_and_layouts(libver, compression, cause):
    values = np.ones((64, 64), "f4")
    with h5py.File("m.h5", "w", libver=libver) as file:
        file.attrs["layer_names"] = [b"d"]
        file.create_group("d").attrs["weight_names"] = [b"d/kernel"]
        file["d"].create_dataset("d/kernel", data=values, compression=compression)
    assert_opens_or_names("m.h5", cause, values)


def test_a_nul_in_metadata_is_named_and_its_spelling_is_only_text():
    safetensors.torch.save_file({"w": torch.ones(2)}, "nul.safetensors", {"a": "x\0y"})
    assert "damaged" not in refused(*SAVE, "nul.safetensors", saying="has a NUL").stderr
    safetensors.torch.save_file({"w": torch.ones(2)}, "text.safetensors", {"a": "\\u0000"})
    fx(*SAVE, "text.safetensors")


def test_a_tensor_of_four_bits_can_be_left_out():
    packed = torch.zeros(4, 4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"a": torch.ones(2), "packed": packed}, "m.safetensors")
    assert "'F4'" in fx("model", "inspect", "m.safetensors").stderr
    refused(*SAVE, "m.safetensors", saying="'packed' would be lost")
    fx(*SAVE, "m.safetensors", "--exclude", "packed")
    assert {name: list(a) for name, a in np.load("out.npz").items()} == {"a": [1, 1]}
