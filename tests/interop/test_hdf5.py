"""A damaged file, which h5py made, does not take the process down."""

from pathlib import Path

import h5py
import pytest

import fx_pipelines
from fx_pipelines import InputError
from support import gaussian, refused


def test_a_file_that_crashes_hdf5_is_only_refused():
    with h5py.File("m.h5", "w") as file:
        file.attrs["layer_names"] = ["layer"]
        file.create_group("layer").attrs["weight_names"] = ["layer/kernel"]
        file["layer/layer/kernel"] = gaussian(3)
    assert list(fx_pipelines.load("m.h5")) == ["layer/kernel"]
    content = bytearray(Path("m.h5").read_bytes())
    content[content.index(b"GCOL") + 27] = 0x7F  # The first text of the heap now claims 2 GB.
    Path("m.h5").write_bytes(content)
    with pytest.raises(InputError, match="HDF5 cannot read"):
        fx_pipelines.load("m.h5")
    refused("model", "inspect", "m.h5", saying=["HDF5 cannot read"])
