"""The module takes torch's tensors and ml_dtypes' arrays as they are, and gives them back."""

import ml_dtypes
import numpy as np
import pytest
import torch

from fx_pipelines import Receiver, Sender, Snapshot

DTYPES = [
    torch.bfloat16,
    torch.float16,
    torch.float32,
    torch.float8_e4m3fn,
    torch.int64,
    torch.bool,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_tensor_comes_back_with_its_dtype_and_values(dtype):
    matrix = torch.arange(-6, 6).reshape(3, 4).to(dtype)
    given = {"plain": matrix, "turned": matrix.T, "scalar": matrix[1, 1], "empty": matrix[:0]}
    if dtype.is_floating_point:
        given["parameter"] = torch.nn.Parameter(matrix)
    received = Receiver("zstd").receive(Sender("zstd").send(given, 0))
    for name, tensor in given.items():
        found = received.tensor(name)
        assert found.dtype == dtype
        assert torch.equal(found.float(), tensor.float())


def test_bfloat16_of_either_kind_is_one_model_and_is_not_copied():
    tensor = torch.tensor([1.5, -2.0], dtype=torch.bfloat16)
    array = np.array([1.5, -2.0], ml_dtypes.bfloat16)
    snapshots = [Snapshot.over({"w": values}) for values in (tensor, array)]
    assert snapshots[0] == snapshots[1]
    tensor[0] = array[0] = 1
    for snapshot in snapshots:
        assert snapshot["w"].dtype == array.dtype
        assert snapshot.raw("w").tolist() == [0x3F80, 0xC000]
