"""'-' and pipes for input and output, and --rename."""

import os
import subprocess
from pathlib import Path

import pytest

from support import (
    FX,
    assert_identical,
    fx_on_terminal,
    gaussian,
    load,
    pack,
    read_safetensors,
    refused,
    write_safetensors,
)

MODEL = {"dense/kernel": gaussian(300, 700), "dense/bias": gaussian(700)}


def shell(script):
    Path("spool").mkdir(exist_ok=True)
    env = {**os.environ, "TMPDIR": "spool", "PATH": f"{Path(FX).parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-o", "pipefail", "-c", script], env=env, capture_output=True)
    assert os.listdir("spool") == []
    return result


@pytest.mark.parametrize("name", ["pbuf", "pytorch", "safetensors", "npz", "keras"])
def test_every_format_goes_through_a_pipe(name):
    pack(MODEL, "zstd")
    first = f"fx model save -i - -o - --format {name} < packed.pbuf"
    result = shell(f"{first} | fx model save -i - -o out.safetensors")
    assert result.returncode == 0, result.stderr
    assert_identical(read_safetensors("out.safetensors"), MODEL)


def test_named_pipes_serve_any_operand():
    old = write_safetensors("old.safetensors", MODEL)
    step = f"fx model pack -i {old} --base <(cat {old}) -o -"
    assert shell(f"{step} | fx model diff - <(cat {old}) --base {old}").returncode == 0


def test_a_stream_that_is_cut_empty_or_read_twice_is_refused():
    pack(MODEL, "zstd")
    for script, words in [
        ("head -c 9999 packed.pbuf | fx model save -i - -o x.pt", b"cut short"),
        ("true | fx model save -i - -o x.pt", b"nothing came"),
        ("cat packed.pbuf | fx model diff - -", b"only once"),
    ]:
        result = shell(script)
        assert result.returncode == 1
        assert words in result.stderr
    assert not Path("x.pt").exists()


@pytest.mark.parametrize("sides", [("-", "x.pt"), ("packed.pbuf", "-")])
def test_a_terminal_is_no_place_for_a_model(sides):
    pack(MODEL, "zstd")
    status, screen = fx_on_terminal("model", "save", "-i", sides[0], "-o", sides[1])
    assert status == 2
    assert "is a terminal" in screen


def test_renames_apply_anywhere_and_in_turn():
    names = ["_orig_mod.a._orig_mod.w", "b.gamma"]
    source = write_safetensors("in.safetensors", dict.fromkeys(names, gaussian(2)))
    renames = ["--rename", "_orig_mod.=", "--rename", "gamma=w", "--rename", ".w=.weight"]
    assert list(load(source, *renames)) == ["a.weight", "b.weight"]
    save = ("model", "save", "-i", source, "-o", "x.npz", "--rename")
    refused(*save, f"b.gamma={names[0]}", saying="two tensors are named")
    refused(*save, "gamma", saying="OLD=NEW", status=2)
    refused(*save, "beta=bias", saying="no tensor's name has 'beta'")
