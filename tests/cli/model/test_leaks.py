"""What must not reach other users, or other sites."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import FX, fx, gaussian, pack, refused, write_safetensors
from support.history import FOLDER, add

TENSORS = {"a": gaussian(2000), "b": gaussian(2000, seed=1)}
SAVE = ("model", "save", "-i", "m.safetensors")
PACK = ("model", "pack", "-i", "m.safetensors")


@pytest.fixture(autouse=True)
def model():
    before = os.umask(0o022)
    write_safetensors("m.safetensors", TENSORS)
    yield
    os.umask(before)


def modes(glob):
    return {path.stat().st_mode & 0o777 for path in Path().glob(glob)}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_no_output_has_more_readers_than_any_input(mode):
    shutil.copy("m.safetensors", "open.safetensors")
    os.chmod("m.safetensors", mode)
    Path("out-replaced.npz").touch()
    fx(*SAVE, "-o", "out-replaced.npz", "--force")
    fx(*SAVE, "-o", "out.safetensors", "--max-shard-size", "9000")
    fx("model", "aggregate", "open.safetensors", "m.safetensors", "-o", "out-mean.npz")
    base = ("--base", "m.safetensors", "--pipeline", "zstd")
    fx("model", "pack", "-i", "open.safetensors", *base, "-o", "out-difference.pbuf")
    os.chmod("out.safetensors.index.json", 0o644)
    fx("model", "save", "-i", "out.safetensors.index.json", "-o", "out-joined.npz")
    os.remove("out.safetensors.index.json")
    fx("history", "add", "m.safetensors", "--round", 0)
    fx("model", "save", "-i", "@0", "-o", "out-round.npz")
    assert modes("out*") == modes("*/history/*") == {mode}


def test_a_piped_model_is_private():
    command = [FX, "model", "save", "-i", "-", "-o", "out.npz"]
    subprocess.run(command, input=Path("m.safetensors").read_bytes(), check=True)
    assert modes("out.npz") == {0o600}


def test_a_private_residual_is_no_input():
    for number in (1, 2):
        new = write_safetensors("new.safetensors", {k: v * 1.1**number for k, v in TENSORS.items()})
        options = ("--base", "m.safetensors", "--pipeline", "quantize", "--residual", "r.pbuf")
        fx("model", "pack", "-i", new, *options, "--round", number, "-o", f"out{number}.pbuf")
    assert modes("out*") == {0o644}


def test_a_template_gives_only_what_loading_needs():
    needed = {"config.json", "tokenizer.json", "vocab.txt", "1_Pooling/config.json"}
    private = {"optimizer.pt", "rng_state.pth", "trainer_state.json", "runs/events", "patients.csv"}
    for name in needed | private:
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text("{}")
    os.chmod("site/vocab.txt", 0o600)
    shutil.copy("m.safetensors", "site/model.safetensors")
    said = fx(*SAVE, "--into", "site", "-o", "out").stderr
    copied = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert copied == needed | {"model.safetensors"}
    assert all(name in said for name in private)
    assert modes("out/vocab.txt") == {0o600}


@pytest.mark.parametrize("option", ["--exclude=c", "--include=c", "--rename=c=d"])
def test_an_option_that_matches_nothing_is_refused(option):
    refused(*SAVE, "--include=a", option, "-o", "out.npz", saying="'c'")
    assert not Path("out.npz").exists()


def test_a_specs_glob_that_matches_nothing_is_refused():
    refused(*PACK, "--pipeline=quantize:exclude=a,exclude=c", "-o", "o.pbuf", saying="exclude=c")


@pytest.mark.parametrize("spec", ["quantize+encrypted", "quantize:exclude=a"])
def test_a_template_has_the_classes_that_it_needs(spec):
    fx("workspace", "create", "--prefix", ".", "--template", spec)
    assert "fx_pipelines.openfl.Aggregator" in Path("plan/plan.yaml").read_text()


def test_a_history_is_out_of_save_unless_it_began_there():
    add(0)
    assert not Path("save").exists()
    Path("save").mkdir()
    FOLDER.rename("save/history")
    add(1)
    fx("model", "diff", "@0", "0.safetensors")
    assert not FOLDER.exists()


def test_the_sites_get_the_init_file_alone():
    Path("bin").mkdir()
    Path("bin/fx").write_text(
        f"#!{sys.executable}\nimport os, shutil, tempfile\n"
        "with tempfile.TemporaryDirectory() as top:\n"
        "    shutil.copytree('save', top + '/save')\n"
        "    shutil.make_archive(os.path.basename(os.getcwd()), 'zip', top)\n"
    )
    Path("bin/fx").chmod(0o755)
    openfl = {"PATH": str(Path("bin").resolve()), "TMPDIR": os.getcwd()}
    fx("workspace", "create", "--prefix", ".")
    pack(TENSORS, "zstd", to="save/init.pbuf")
    fx("workspace", "dockerize", env=openfl)
    shutil.copy("save/init.pbuf", "save/best.pbuf")
    Path("save/history").mkdir()
    add(0)
    os.remove(f"{Path.cwd().name}.zip")
    fx("workspace", "export", env=openfl)
    with zipfile.ZipFile(f"{Path.cwd().name}.zip") as archive:
        assert archive.namelist() == ["save/", "save/init.pbuf"]
        assert archive.read("save/init.pbuf") == Path("save/init.pbuf").read_bytes()
    refused("workspace", "dockerize", env=openfl, saying=["save/best.pbuf", "save/history"])
