"""The portable tarball, the GitHub action and the pre-commit hook."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support import EXAMPLE, ROOT, fx
from support.shell import BUILD, make_here, run

ACTION = ROOT / ".github/actions/validate"


@pytest.fixture(scope="module")
def tarball():
    make_here("portable")
    version = fx("--version").stdout.split()[1]
    return BUILD / f"portable/fx-{version}-linux-{os.uname().machine}.tar.gz"


@pytest.fixture
def repository():
    for name in ("good", "a study"):
        fx("workspace", "create", "--prefix", name, "--template", "zstd")
    fx("plan", "set", "network.settings.use_tls", "false", "-p", "a study")


def action(**given):
    """Runs the action's step as a runner does, with its inputs' defaults."""
    described = yaml.safe_load((ACTION / "action.yml").read_text())
    inputs = {name: given.get(name, each["default"]) for name, each in described["inputs"].items()}
    (step,) = described["runs"]["steps"]
    env = {"PATH": os.environ["PATH"], "GITHUB_ACTION_PATH": ACTION, "RUNNER_TEMP": os.getcwd()}
    for name, value in step["env"].items():
        env[name] = inputs[re.fullmatch(r"\$\{\{ inputs\.(\w+) }}", value)[1]]
    command = [step["shell"], "-c", step["run"]]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_tarball_needs_only_glibc(tarball):
    run(f"mkdir moved && tar xf {tarball} -C moved --strip-components 1 && ln -s moved/bin/fx fx")
    loaded = re.findall(r"(\S+) => (\S+)", run("ldd moved/bin/fx"))
    from_system = {name for name, path in loaded if "/moved/" not in path}
    assert {name.split(".")[0] for name in from_system} <= {"libc", "libm", "libdl", "libpthread"}
    assert not any("sodium" in name or "yaml" in name for name, _ in loaded)
    assert any(Path("moved/licences").glob("libzip*"))

    shutil.copy(EXAMPLE / "save/best.pbuf", "best.pbuf")
    run("./fx model save -i best.pbuf -o model.npz")
    inspect = ("model", "inspect", "model.npz", "--json")
    assert run("./fx " + " ".join(inspect)) == fx(*inspect).stdout
    run("./fx model pack -i model.npz -o packed.pbuf --pipeline zstd")
    fx("model", "verify", "packed.pbuf")


def test_the_action_with_a_tarball(tarball, repository):
    result = action(tarball=tarball, openfl="1.7", strict="true", sarif="found.sarif")
    assert result.returncode == 1
    assert "::warning file=a study/plan/plan.yaml," in result.stdout
    assert result.stdout.endswith("2 workspaces checked, 1 failed: 0 errors, 1 warning\n")
    results = json.loads(Path("found.sarif").read_text())["runs"][0]["results"]
    assert "tls-off" in [each["ruleId"] for each in results]
    assert action(tarball=tarball, strict="true", ignore="tls-off").returncode == 0
    assert action(tarball=tarball, strict="yes").returncode == 2

    result = action(tarball=tarball, path="$(echo good)", sarif="none.sarif")
    assert result.returncode == 1 and "'$(echo good)' is not a folder" in result.stderr
    assert not Path("none.sarif").exists()


def test_the_action_builds_fx(repository):
    result = action(path="good\na study\n")
    assert result.returncode == 0 and "2 workspaces checked, 0 failed" in result.stdout


@pytest.mark.parametrize("on_path", ["this fx", "another fx"])
def test_the_hook(repository, on_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(hook["files"], "good/plan/cols.yaml")
    Path("bin").mkdir()
    Path("bin/fx").symlink_to(BUILD / "fx" if on_path == "this fx" else shutil.which("false"))
    if on_path == "this fx":
        Path("bin/make").symlink_to(shutil.which("false"))
    path = f"{Path('bin').resolve()}:{os.environ['PATH']}"
    assert "2 workspaces checked, 0 failed" in run(str(ROOT / hook["entry"]), PATH=path)
    assert run(f"{ROOT / hook['entry']} --strict; echo $?", PATH=path).endswith("warning\n1\n")
