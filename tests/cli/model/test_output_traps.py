"""Outputs that would look fine and be of no use: in a descriptor, misnamed, or untrainable."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import DATA, FX, fx, gaussian, load, new_key, pack, refused, write_safetensors
from support.plans import edit

TENSORS = {"layer/w": gaussian(50_000)}
MASK = np.tri(4, dtype=bool)
SAVE = ["model", "save", "-i", "in.safetensors", "-o"]
AGGREGATE = ["model", "aggregate", "in.safetensors", "in.safetensors", "-o"]
SPELLINGS = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "/proc/thread-self/fd/1", "link"]


@pytest.fixture(autouse=True)
def source(own_folder):
    write_safetensors("in.safetensors", TENSORS)
    os.symlink("/dev/stdout", "link")


@pytest.mark.parametrize("path", SPELLINGS)
@pytest.mark.parametrize("name", ["pbuf", "safetensors", "npz", "keras"])
@pytest.mark.parametrize(
    ("mode", "kept", "options"), [("wb", b"", []), ("ab", b"old", ["--force"])]
)
def test_standard_output_as_a_file(path, name, mode, kept, options):
    fx(*SAVE, "plain", "--format", name)
    Path("out").write_bytes(b"old")
    with open("out", mode) as out:
        fx(*SAVE, path, "--format", name, *options, stdout=out)
    assert Path("out").read_bytes() == kept + Path("plain").read_bytes()


def test_another_descriptor_that_does_not_block():
    fx(*SAVE, "plain.h5")
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with subprocess.Popen([FX, *SAVE, f"/proc/self/fd/{writer}"], pass_fds=[writer]):
        os.close(writer)
        with open(reader, "rb") as pipe:
            assert pipe.read() == Path("plain.h5").read_bytes()


@pytest.mark.parametrize("number", [0, 3, 99])
def test_a_descriptor_that_is_not_for_writing(number):
    with open("in.safetensors", "rb") as model:
        result = fx(*SAVE, f"/dev/fd/{number}", "--force", stdin=model, status=3)
    assert "not open for writing" in result.stderr


@pytest.mark.parametrize("path", SPELLINGS)
def test_json_never_joins_the_model(path):
    result = fx(*AGGREGATE, path, "--json", status=2)
    assert result.stdout == "" and "--json" in result.stderr


@pytest.mark.parametrize("command", [SAVE, ["model", "aggregate", "in.safetensors", "-o"]])
def test_a_message_that_joins_the_model_is_a_failure(command):
    def joined(*options):
        args = [FX, *command, "-", "--format", "safetensors", *options]
        return subprocess.run(args, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    fx(*command, "plain.safetensors")
    for options in ([], ["--strip-prefix", "nothing", "--no-warnings"]):
        result = joined(*options)
        assert (result.returncode, result.stdout) == (0, Path("plain.safetensors").read_bytes())
    result = joined("--strip-prefix", "nothing")
    assert result.returncode == 2 and b"is spoiled" in result.stdout


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (["x.pbuf"], 3),
        (["x.pt"], 3),
        (["x.safetensors"], 3),
        (["x.safetensors", "--metadata", "round=7"], 7),
        (["x.npz"], None),
        (["x.h5"], None),
    ],
)
def test_the_summary_has_the_round_that_was_stored(output, stored):
    source = pack(TENSORS, "zstd", "--round", 3)
    summary = fx("model", "save", "-i", source, "-o", *output).stdout.splitlines()[0]
    assert summary.endswith(f"round {stored}" if stored else "parameters")
    assert json.loads(fx("model", "inspect", output[0], "--json").stdout)["round"] == stored
    said = fx("model", "aggregate", source, "--round", 4, "--force", "-o", *output).stderr
    assert ("no place for --round" in said) == (stored is None)


def test_an_output_named_like_a_round():
    assert "hides the history's round" in fx(*SAVE, "@4", "--format", "npz").stderr
    assert fx(*SAVE, "@4.npz").stderr == ""


def test_a_key_joins_that_of_the_spec():
    spec = f"encrypted:key_file={new_key('a.key')}"
    command = ["model", "pack", "-o", "x.pbuf", "--force", "--pipeline", spec, "-i"]
    fx(*command, "in.safetensors", "--key-file", new_key("b.key"))
    fx("model", "verify", "x.pbuf", "--key-file", "b.key")
    assert fx(*command, "in.safetensors", "--key-file", shutil.copy("a.key", "c.key")).stderr == ""
    fx("model", "aggregate", "x.pbuf", "--pipeline", spec, "--dry-run")

    old = pack(TENSORS, "encrypted", "--key-file", "b.key")
    assert fx(*command, old, "--key-file", "b.key").stderr == ""


@pytest.mark.parametrize("secret", ["-i", "--base"])
def test_a_difference_with_an_encrypted_side_is_encrypted(secret):
    sealed = pack(TENSORS, "encrypted", "--key-file", new_key())
    plain = "--base" if secret == "-i" else "-i"
    command = ["model", "pack", secret, sealed, plain, "in.safetensors", "-o", "x.pbuf"]
    command += ["--key-file", "model.key"]
    assert "(zstd+encrypted" in fx(*command).stdout
    fx("key", "generate", "-o", "site", "--pair")
    assert "(zstd+encrypted" in fx(*command, "--force", "--recipient", "site.pub").stdout


def test_a_history_is_never_plain_against_an_option():
    add = ["history", "add", "in.safetensors"]
    for command in (add, ["history", "watch", "--once"], ["workspace", "resume"]):
        refused(*command, "--passphrase", saying="not a history", status=2)
    fx(*add, "--key-file", new_key())
    refused("model", "verify", "@0", saying="no key")
    sealed = pack(TENSORS, "encrypted", "--key-file", "model.key", "--round", 1)
    assert fx("history", "add", sealed, "--key-file", "model.key").stderr == ""


def test_a_name_that_belies_the_format():
    os.unlink("link")
    assert "named like pytorch" in fx(*SAVE, "x.pt", "--format", "npz").stderr
    assert list(np.load("x.pt")) == list(TENSORS)
    assert fx(*SAVE, "x.npz", "--format", "npz").stderr == ""
    refused(*SAVE, "x.pt", "--format", "npz", saying="already exists")


def test_aggregate_says_what_the_default_pipeline_loses():
    site = pack({"w": gaussian(100).astype(np.float16)}, "zstd")
    assert "--pipeline zstd" in fx("model", "aggregate", site, site, "-o", "a.pbuf").stderr
    assert load("a.pbuf")["w"].dtype == np.float32
    assert fx("model", "aggregate", site, "-o", "b.pbuf", "--pipeline", "none").stderr == ""
    assert fx("model", "aggregate", "in.safetensors", "-o", "c.pbuf").stderr == ""


def pack_init(extra, *options):
    write_safetensors("in.safetensors", {**TENSORS, "extra": extra})
    return fx("model", "pack", "-i", "in.safetensors", "--force", *options).stderr


def unsent():
    report = json.loads(fx("plan", "validate", "--format", "json", status=None).stdout)
    return [f["severity"] for f in report["findings"] if f["rule"] == "unsent-tensor"]


@pytest.mark.parametrize(
    ("extra", "spec", "severity"),
    [(MASK, "zstd", "error"), (np.ones(3, np.complex64), "zstd", "error"), (MASK, "none", "note")],
)
def test_an_init_file_that_cannot_be_trained(extra, spec, severity):
    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)
    assert pack_init(extra, "--pipeline", spec, "--allow", "held-out") == ""
    again = ("model", "pack", "-i", "init", "--pipeline", "zstd", "--force")
    if spec == "zstd":  # 'none' has made it a float.
        refused(*again, saying=[f"'extra' ({extra.dtype})", "--exclude"])
    assert unsent() == [severity]
    assert pack_init(extra, "--pipeline", spec, "-o", "other.pbuf") == ""
    assert pack_init(extra, "--pipeline", spec, "--exclude", "extra") == ""
    assert unsent() == []


def test_a_tensor_that_the_plan_holds_out():
    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)
    assert pack_init(np.arange(3), "--pipeline", "zstd") == ""
    edit("lr: 0.001", "tensor_dict_split_fn_kwargs: {holdout_tensor_names: [extra]}")
    assert unsent() == ["warning"]
    refused("model", "pack", "-i", "init", "--force", saying="held out by the plan")
