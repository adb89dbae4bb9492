"""Usage: generate.py FOLDER [ROWS [FILE]]. Two ranks save a checkpoint, over loopback.

The first rank also saves its own state dict as FILE.
"""

import os
import sys
import tempfile
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

CUT_ALONG = {"rows": 0, "columns": 1, "middle": 1, "one.row": 0}


def weights(rows):
    torch.manual_seed(0)
    return {
        "rows": torch.randn(rows, 4),
        "steps": torch.tensor(3),
        "columns": torch.randn(rows, 7).bfloat16(),
        "transposed": torch.randn(3, 4).T,
        "middle": torch.randn(2, 5, 3).double(),
        "one.row": torch.randn(1, 2),
        "empty": torch.zeros(0, 3),
    }


def save(rank, store, folder, rows, file):
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    model = weights(rows)
    for name, dimension in CUT_ALONG.items():
        model[name] = distribute_tensor(model[name], mesh, [Shard(dimension)])
    optimizer = {"state": {"rows": {"exp_avg": model["rows"] * 2}}, "param_groups": [{"lr": 0.1}]}
    dcp.save({"net": model, "optim": optimizer, "epoch": 3}, checkpoint_id=folder)
    if file and rank == 0:
        torch.save(model, file)
    dist.destroy_process_group()


def main(folder, rows="5", file=None):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (f"{scratch}/store", folder, int(rows), file)
        torch.multiprocessing.start_processes(save, arguments, nprocs=2, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
