"""`fx workspace create`, and handing over to OpenFL's fx."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support import (
    FX,
    fx,
    fx_json,
    fx_on_terminal,
    new_key,
    refused,
    small_model,
    write_safetensors,
)
from support.environment import environment

TEMPLATES = "none zstd quantize encrypted chain kc stc skc eden random-shift".split()


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_template_is_sound_and_runs_the_main_job(template):
    source = write_safetensors("model.safetensors", small_model()).resolve()
    steps = fx("workspace", "create", "--prefix", "a/study", "--template", template).stdout
    os.chdir("a/study")
    fx("plan", "validate", "--strict")
    if key := re.search(r"fx key generate -o (\S+)", steps):
        new_key(key[1])
    fx("model", "pack", "-i", source)
    fx("model", "save", "-i", "init", "-o", "model.pt", "--strict")
    name = fx_json("model", "inspect", "init", "--json")["pipeline"]["name"]
    assert name == template.replace("chain", "zstd+encrypted")


@pytest.mark.parametrize("release", ["1.6", "1.7", "1.8", "1.9"])
def test_each_template_is_made_for_its_release(release):
    for name in [*TEMPLATES, "federation", "masked"]:
        fx("workspace", "create", "--prefix", name, "--template", name, "--openfl", release)
        said = fx("plan", "validate", "--strict", name).stdout
        assert f"for OpenFL {release} (from requirements.txt)" in said
        lines = Path(name, "requirements.txt").read_text().splitlines()
        assert [line for line in lines if line and line[0] != "#"] == [
            "numpy<2.4",
            f"openfl=={release}.*",
        ]
        assert Path(name, "local_state").is_dir()
        settings = yaml.safe_load(Path(name, "plan/plan.yaml").read_text())["aggregator"][
            "settings"
        ]
        would_leak = release >= "1.8" and name in ("encrypted", "chain", "federation")
        assert settings.get("persist_checkpoint") is (False if would_leak else None)


def test_a_new_workspace_is_for_the_installed_release_or_the_latest():
    said = fx("workspace", "create", "--prefix", "a", env={"PATH": environment("1.7.1")}).stdout
    assert "for OpenFL 1.7 (as installed)" in said
    assert "for OpenFL 1.9 (the latest" in fx("workspace", "create", "--prefix", "b").stdout


def test_a_release_that_cannot_be_had_is_refused():
    command = ["workspace", "create", "--prefix", ".", "--openfl", "1.5"]
    refused(*command, "--template", "federation", saying="need OpenFL 1.6")
    Path("requirements.txt").write_text("openfl==1.8\n")
    refused(*command, saying="names OpenFL 1.8, and not 1.5")


def create(template):
    steps = fx("workspace", "create", "--prefix", ".", "--template", template).stdout
    return steps, fx_json("plan", "print", "--json")


def stage_settings(plan):
    settings = plan["compression_pipeline"]["settings"]
    return (
        [stage["settings"] for stage in settings["stages"]] if "stages" in settings else [settings]
    )


def test_the_federation_template():
    steps, plan = create("federation")
    assert "fx key generate -o keys/model.key" in steps
    assert plan["aggregator"]["template"] == "fx_pipelines.openfl.Aggregator"
    assert plan["collaborator"]["template"] == "fx_pipelines.openfl.Collaborator"
    assert stage_settings(plan) == [{"bits": 1}, {"key_file": "keys/model.key"}]


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("quantize:max_error=1e-5", [{"max_error": 1e-5, "narrow": True}]),
        ("quantize:exclude=*/bias,narrow=false", [{"exclude": ["*/bias"], "narrow": False}]),
        ("encrypted:key_file=keys/x", [{"key_file": "keys/x", "narrow": True}]),
        ("zstd+encrypted", [{"narrow": True}, {"key_file": "keys/model.key"}]),
        ("kc:n_clusters=4", [{"n_clusters": 4}]),
    ],
)
def test_a_template_may_be_a_spec(spec, settings):
    steps, plan = create(spec)
    assert stage_settings(plan) == settings
    assert re.findall(r"generate -o (\S+)", steps) == [
        s["key_file"] for s in settings if "key_file" in s
    ]
    fx("plan", "validate", "--strict")


@pytest.mark.parametrize(
    ("spec", "saying"),
    [
        ("quantize:max_eror=1", "max_error"),
        ("zsdt+encrypted:key_file=keys/x", "zstd"),
        ("encrypted:key_file=" + "ab" * 32, "never in a plan"),
        ("encrypted:key_file=caf\udce9", "not UTF-8"),
    ],
)
def test_a_bad_spec_is_refused(spec, saying):
    refused("workspace", "create", "--prefix", "x", "--template", spec, saying=saying, status=2)


def test_what_export_needs_is_written_unless_it_is_there():
    Path("requirements.txt").write_text("torch\n")
    for folder in (".", "new"):
        steps = fx("workspace", "create", "--prefix", folder).stdout
        assert ("openfl==1.9.*" in steps) == (folder == ".")
        assert Path(folder, ".workspace").read_text() == "current_plan_name: default\n"
    assert Path("requirements.txt").read_text() == "torch\n"
    assert Path("new/requirements.txt").is_file()


def test_every_pipeline_has_a_template():
    listed = fx("model", "pack", "-i", "x", "--pipeline", "?", status=2).stderr
    assert set(listed.split("the pipelines are ")[1].strip().split(", ")) < {*TEMPLATES, "masked"}


def test_git_ignores_keys_and_checkpoints():
    fx("workspace", "create", "--prefix", ".")
    new_key("keys/model.key"), new_key("keys/other"), new_key("stray.key")
    Path("local_state/tensor.db").touch()
    subprocess.run(["git", "init", "--quiet"], check=True)
    added = subprocess.check_output(["git", "add", "--dry-run", "."], text=True)
    assert "plan.yaml" in added and "key" not in added and "tensor.db" not in added


@pytest.mark.parametrize("name", ["plan/plan.yaml", "plan/data.yaml", ".gitignore"])
def test_nothing_is_overwritten(name):
    Path("plan").mkdir()
    Path(name).write_text("mine")
    refused("workspace", "create", "--prefix", ".", saying=[name, "already exists"])


def test_unknown_template():
    refused("workspace", "create", "--prefix", "x", "--template", "zsdt", saying="'zstd'", status=2)


def install(folder, script=None):
    Path(folder).mkdir()
    if script:
        Path(folder, "fx").write_text(f"#!/bin/sh\n{script}\n")
        Path(folder, "fx").chmod(0o755)
    else:
        shutil.copy(FX, f"{folder}/fx")
    return str(Path(folder).resolve())


OPENFL_COMMANDS = [
    "aggregator start -p plan/plan.yaml",
    "-l DEBUG collaborator --help",
    "pki",
    "plan initialize --unknown-here",
    "plan show",
    "workspace certify",
    "workspace create --prefix x --template no-op",
    "workspace create --prefix x --template torch_cnn_mnist",
    "workspace create --prefix x --template keras/mnist",
]


@pytest.mark.parametrize("command", OPENFL_COMMANDS)
def test_openfls_commands_are_handed_over(command):
    ours = [str(Path(FX).parent), install("copy"), install("wrapper", f'"{FX}" "$@"')]
    theirs = install("openfl", 'echo "OpenFL got $*"; exit 7')
    result = fx(*command.split(), env={"PATH": ":".join([*ours, theirs])}, status=7)
    assert result.stdout == f"OpenFL got {command}\n"
    result = fx(*command.split(), env={"PATH": ":".join(ours)}, status=2)
    assert "is OpenFL's" in result.stderr


def test_a_slip_is_not_handed_over():
    theirs = install("openfl", "exit 7")
    assert "did you mean" in fx("model", "sve", env={"PATH": theirs}, status=2).stderr


@pytest.fixture
def later_openfl():
    """Its commands and templates are in no table of ours."""
    folder = environment("1.12")
    packages = next(Path(folder).parent.glob("lib/*/site-packages"))
    (packages / "openfl-workspace/zstd2/plan").mkdir(parents=True)
    (packages / "openfl/interface").mkdir(parents=True)
    (packages / "openfl/interface/audit.py").write_text('\n@audit.command(name="all")\n')
    (packages / "openfl/interface/plan.py").write_text(
        '\n@plan.command(name="sets")\ndef sets_():\n@plan.command()\n@option()\ndef lint(context):\n'
        "def validat():\n"
    )
    return folder


@pytest.mark.parametrize(
    "command",
    ["audit all", "plan sets", "plan lint", "workspace create --prefix x --template zstd2"],
)
def test_what_the_installed_openfl_has_is_handed_over(later_openfl, command):
    result = fx(*command.split(), env={"PATH": later_openfl}, status=7)
    assert result.stdout == f"OpenFL 1.12 got {command}\n"


@pytest.mark.parametrize(
    "command", ["plan validat", "modle save", "workspace create --prefix x --template random_shift"]
)
def test_what_it_lacks_is_not(later_openfl, command):
    assert "did you mean" in fx(*command.split(), env={"PATH": later_openfl}, status=2).stderr


def test_openfl_is_found_beside_the_program():
    program = shutil.copy(FX, Path(environment("1.8"), "fx-pipelines"))
    env = {**os.environ, "PATH": environment("1.9")}
    result = subprocess.run([program, "plan", "show"], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (7, "OpenFL 1.8 got plan show\n")


INIT = Path("save/init.pbuf")
TRAINED = bytes(range(251)) * 5000


@pytest.fixture
def openfl():
    """A workspace with an init file, and an OpenFL that writes over it, behind a second fx."""
    fx("workspace", "create", "--prefix", ".")
    INIT.write_bytes(TRAINED)
    return {"PATH": install("copy") + ":" + install("openfl", f"printf new > {INIT}")}


def copies():
    return [path.read_bytes() for path in sorted(Path("local_state").glob("init.old-*.pbuf"))]


def test_initialize_keeps_every_init_file(openfl):
    INIT.chmod(0o600)
    assert "local_state/init.old-1.pbuf" in fx("plan", "initialize", env=openfl).stderr
    assert "local_state/init.old-2.pbuf" in fx("plan", "initialize", env=openfl).stderr
    assert copies() == [TRAINED, b"new"]
    assert Path("local_state/init.old-1.pbuf").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "option", ["-p o.yaml", "-po.yaml", "--plan_config o.yaml", "--plan_config=o.yaml"]
)
def test_initialize_follows_openfls_plan_option(openfl, option):
    Path("plan/plan.yaml").rename("o.yaml")
    fx("plan", "initialize", *option.split(), env=openfl)
    assert copies() == [TRAINED]


@pytest.mark.parametrize(
    ("answer", "outcome"), [("y", (0, b"new", [TRAINED])), ("", (1, TRAINED, []))]
)
def test_initialize_asks_once_on_a_terminal(openfl, answer, outcome):
    status, screen = fx_on_terminal(
        "plan", "initialize", typed=[("[y/N]", answer + "\n")], env=openfl
    )
    assert screen.count("[y/N]") == 1
    assert (status, INIT.read_bytes(), copies()) == outcome


def test_initialize_copies_nothing_without_cause(openfl):
    fx("plan", "initialize", env={"PATH": ""}, status=2)
    fx("plan", "initialize", "--help", env=openfl)
    INIT.unlink()
    assert fx_on_terminal("plan", "initialize", env=openfl) == (0, "")
    assert copies() == []


def test_initialize_does_not_run_on_a_plan_that_cannot_be_read(openfl):
    Path("plan/plan.yaml").write_text("aggregator: [")
    refused("plan", "initialize", env=openfl, saying="which init file")
