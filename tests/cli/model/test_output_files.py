"""Outputs in awkward places. tests/faults has the faults that must be injected."""

import os
import resource
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from support import CHUNK, FX, assert_identical, fx, gaussian, load, refused, write_safetensors

TENSORS = {"layer/w": gaussian(3 * CHUNK)}
SAVE = ["model", "save", "-i", "in.safetensors", "--force", "-o"]
FORMATS = ["pbuf", "safetensors", "pytorch", "npz", "keras"]


@pytest.fixture(autouse=True)
def source(own_folder):
    write_safetensors("in.safetensors", TENSORS)


@pytest.mark.parametrize("name", ["out.pbuf", "out.safetensors", "out.pt", "out.npz", "out.h5"])
@pytest.mark.parametrize("limit", [100, CHUNK])
def test_a_file_size_limit(name, limit):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    Path(name).write_text("old")
    refused(*SAVE, name, saying=[name, "too large"], status=3, preexec_fn=restrict)


@pytest.mark.parametrize("name", FORMATS)
def test_a_full_device(name):
    refused(*SAVE, "/dev/full", "--format", name, saying="No space left", status=3)
    assert stat.S_ISCHR(os.stat("/dev/full").st_mode)


def test_a_full_standard_output():
    with open("/dev/full", "w") as full:
        result = fx("model", "inspect", "in.safetensors", stdout=full, status=3)
    assert "standard output" in result.stderr


def test_a_read_only_folder():
    shutil.copy(FX, "fx")
    Path("out.npz").write_text("old")
    os.chmod(".", 0o555)
    user = 65534 if os.geteuid() == 0 else None  # Root may write anywhere.
    refused(*SAVE, "out.npz", saying="Permission denied", status=3, executable="./fx", user=user)


@pytest.mark.parametrize("name", FORMATS)
def test_a_closed_pipe_leaves_no_spool_file(name):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "status": -signal.SIGPIPE, "env": {"TMPDIR": "."}}
    fx(*SAVE, "/dev/stdout", "--format", name, **options)
    os.close(writer)
    assert os.listdir() == ["in.safetensors"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_named_pipe_is_written_to(name):
    os.mkfifo("pipe.h5")
    with subprocess.Popen([FX, *SAVE, "pipe.h5", "--format", name, "--quiet"]):
        Path("received").write_bytes(Path("pipe.h5").read_bytes())
    assert Path("pipe.h5").is_fifo()
    assert_identical(load("received"), TENSORS)


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
@pytest.mark.parametrize("name", ["out.pbuf", "out.h5"])
def test_a_replaced_file_keeps_its_mode(name, mode):
    Path(name).touch()
    os.chmod(name, mode)
    fx(*SAVE, name)
    assert stat.S_IMODE(os.stat(name).st_mode) == mode


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_link_stays_a_link(target_exists):
    os.mkdir("store")
    if target_exists:
        Path("store/real.npz").write_text("old")
    os.symlink("store/real.npz", "link.npz")
    fx(*SAVE, "link.npz")
    assert Path("link.npz").is_symlink() and os.listdir("store") == ["real.npz"]
    assert_identical(load("store/real.npz"), TENSORS)
