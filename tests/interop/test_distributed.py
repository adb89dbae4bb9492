"""Folders from torch.distributed.checkpoint, and parts of models that must not pass for whole."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from support import CHUNK, DATA, fx, refused
from support.torch_models import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
SAVE = ("model", "save", "-o", "out.pt", "--force", "-i")


def read(path, *options):
    fx(*SAVE, path, *options)
    return torch.load("out.pt", weights_only=True)


@pytest.fixture
def folder():
    return Path(shutil.copytree(DATA / "distcp/good", "saved"))


def test_two_ranks_give_what_torch_reads_in_the_models_order():
    generate = [sys.executable, DATA / "distcp/generate.py", "saved", str(CHUNK + 1), "rank.pt"]
    subprocess.run(generate, check=True, timeout=120)
    dcp_to_torch_save("saved", "whole.pt")
    whole = torch.load("whole.pt", weights_only=True)["net"]
    order = ["rows", "steps", "columns", "transposed", "middle", "one.row", "empty"]
    assert_same(read("saved"), {name: whole[name] for name in order})
    assert "optim (an optimizer's state)" in fx("model", "inspect", "saved").stdout
    refused(*SAVE, "rank.pt", saying="'rows' would be lost: it is one rank's part")


def test_the_model_is_chosen_only_if_that_is_clear():
    a, b = {"fc.weight": torch.randn(2, 3)}, {"fc.weight": torch.randn(2, 3)}
    optimizer = {"state": {"fc.weight": {"exp_avg": torch.ones(2, 3)}}, "param_groups": [{"lr": 1}]}
    dcp.save({**a, "optimizer": optimizer, "train": {"step": torch.tensor(1)}}, checkpoint_id="top")
    assert_same(read("top"), a)
    assert "train" in fx("model", "inspect", "top").stdout
    dcp.save({"app": {"ema": b, "model": a}}, checkpoint_id="usual")
    assert_same(read("usual"), a)
    assert "app.ema" in fx(*SAVE, "usual").stderr
    dcp.save({"student": a, "teacher": b}, checkpoint_id="two")
    refused(*SAVE, "two", saying="--select: student, teacher")
    assert_same(read("two", "--select", "teacher"), b)
    dcp.save(optimizer, checkpoint_id="optimizer")
    refused(*SAVE, "optimizer", saying="only an optimizer's state")
    dcp.save({**a, "pair": (torch.ones(2), 1)}, checkpoint_id="hidden")
    refused(*SAVE, "hidden", saying="'pair' would be lost")


def move_second_chunk(metadata, row):
    chunk = metadata.state_dict_metadata["net.rows"].chunks[1]
    (index,) = (
        i for i in metadata.storage_data if (i.fqn, i.offset) == ("net.rows", chunk.offsets)
    )
    chunk.offsets = torch.Size([row, 0])
    metadata.storage_data[type(index)("net.rows", chunk.offsets)] = metadata.storage_data.pop(index)


def call_it_int32(metadata):
    metadata.state_dict_metadata["net.rows"].properties.dtype = torch.int32


def change_places(metadata, **fields):
    for place in metadata.storage_data.values():
        vars(place).update(fields)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda m: m.state_dict_metadata["net.rows"].chunks.pop(), "only 12 of its 20 values"),
        (lambda m: move_second_chunk(m, 2), "overlap"),
        (lambda m: move_second_chunk(m, 4), "reaches past"),
        (lambda m: m.storage_data.clear(), "no place"),
        (call_it_int32, "not the tensor that .metadata describes"),
        (lambda m: change_places(m, relative_path="../x"), "not in the checkpoint's folder"),
        (lambda m: change_places(m, transform_descriptors=["stream.zstd/1"]), "stream.zstd/1"),
    ],
)
def test_every_value_is_there_exactly_once(folder, change, saying):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    refused(*SAVE, folder, saying=saying)


def test_a_ranks_file_that_is_changed_cut_or_missing(folder):
    part = folder / "__0_0.distcp"
    content, values = part.read_bytes(), read(folder)["rows"][0].numpy().tobytes()
    part.write_bytes(content.replace(values, values[::-1]))
    refused(*SAVE, folder, saying=["__0_0.distcp", "CRC"])
    part.write_bytes(content[:2000])
    refused(*SAVE, folder, saying="cut short")
    part.unlink()
    refused(*SAVE, folder, saying="__0_0.distcp' is missing")


def test_a_part_is_not_taken_for_the_model(folder):
    refused(*SAVE, folder / "__0_0.distcp", saying="one rank's part")
    refused(*SAVE, shutil.copy(folder / "__0_0.distcp", "renamed.pt"), saying="several zip")
    for name in ("model-00001-of-00002.safetensors", "model-00001-of-00001.safetensors"):
        safetensors.torch.save_file({"w": torch.ones(2)}, name)
    assert list(read("model-00001-of-00001.safetensors")) == ["w"]
    refused(*SAVE, "model-00001-of-00002.safetensors", saying="one of a model's 2 shards")
    assert list(read("model-00001-of-00002.safetensors", "--exclude", "other shards")) == ["w"]


def test_it_is_no_template(folder):
    refused(*SAVE, folder, "--into", folder, saying=["a distributed checkpoint", "--like"])
