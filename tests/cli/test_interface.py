"""What scripts rely on: help, JSON keys and exit codes. And that the manual tells the truth.

To accept an addition, run with FX_UPDATE_PINS=1. Nothing in tests/data/interface may be removed.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import DATA, EXAMPLE, FX, ROOT, fx, pack, small_model, write_safetensors


def commands():
    listing = fx("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)?)  ", listing, re.M)


def assert_pinned(name, text):
    pin = DATA / "interface" / name
    if os.environ.get("FX_UPDATE_PINS"):
        pin.write_text(text)
    assert text == pin.read_text()


def test_help():
    pages = [fx(*command.split(), "--help").stdout for command in ["", *commands()]]
    assert max(len(line) for page in pages for line in page.splitlines()[1:]) <= 80
    assert_pinned("help.txt", "\n".join(pages))


def key_paths(value, path):
    if isinstance(value, dict):
        return {found for key in value for found in key_paths(value[key], f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    return {path}


def test_json_keys():
    model = small_model()
    pack(model, "quantize:bits=4", to="a.pbuf")
    model["renamed"] = model.pop("fc.bias")
    model["conv.weight"][0] = float("nan")
    write_safetensors("b.safetensors", model)
    Path("plan.yaml").write_text("aggregatr: {}\n")
    paths = set()
    for command in [
        "model inspect a.pbuf --stats --histogram fc.bias --json",
        "model verify b.safetensors --json",
        "model diff a.pbuf b.safetensors --json",
        "model tune a.pbuf --json",
        "model aggregate a.pbuf -o c.pbuf --json",
        "plan validate plan.yaml --format json",
    ]:
        report = json.loads(fx(*command.split(), status=None).stdout)
        paths |= key_paths(report, " ".join(command.split()[:2]) + ": ")
    assert_pinned("json-keys.txt", "".join(f"{path}\n" for path in sorted(paths)))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("model verify", 0),
        ("model diff best best", 0),
        ("model diff init best", 1),
        ("model verify absent.pbuf", 1),
        ("model save -i plan/plan.yaml", 1),
        ("model pack -i best", 1),
        ("model tune best --max-size 1", 1),
        ("plan validate plan/cols.yaml", 1),
        ("", 2),
        ("model", 2),
        ("model save", 2),
        ("model diff best", 2),
        ("model inspect --unknown", 2),
        ("model pack -i best -o x.pbuf --pipeline zsdt", 2),
        ("completion csh", 2),
        ("model save -i best -o absent/x.pt", 3),
        ("model save -i best -o /dev/full", 3),
    ],
)
def test_exit_codes(command, status):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    fx(*command.split(), status=status)


@pytest.mark.parametrize("command", [c for c in commands() if " " in c])
def test_the_manual_has_every_option(command):
    pages = ["fx.1", "fx-key.1", "fx-pipelines.7", "fx-aggregate.1", f"fx-{command.split()[0]}.1"]
    manual = "".join((ROOT / f"man/{page}.md").read_text() for page in pages)
    assert f"fx {command}" in manual or re.search(
        rf"fx {command.split()[0]} .*\| {command.split()[1]}", manual
    )
    printed = fx(*command.split(), "--help").stdout
    options = re.findall(r"^  (?:-., |    )(--[\w-]+)", printed, re.M)
    assert options
    for option in options:
        assert f"`{option}" in manual, option
    for setting in re.findall(r"^    (\w+)(?:=\S+)?  ", printed, re.M):
        assert f"`{setting}`" in manual, setting


def test_every_page_that_is_named_exists():
    pages = {path.stem for path in ROOT.glob("man/*.md")}
    texts = [path.read_text() for path in [ROOT / "README.md", *ROOT.glob("man/*.md")]]
    named = {
        f"{n}.{s}" for text in texts for n, s in re.findall(r"\b((?:lib)?fx[\w-]*)\((\d)\)", text)
    }
    assert named == pages
    assert all(f"man/{page}.md" in texts[0] for page in pages)


def test_the_readme_shows_real_output():
    """A line of three dots stands for any lines."""
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    session = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.S))
    steps = re.findall(r"^\$ fx (.*)\n((?:(?!\$ ).*\n)*)", session, re.M)
    assert len(steps) >= 5
    for command, shown in steps:
        env = {**os.environ, "COLUMNS": "80"}
        result = subprocess.run(
            [FX, *shlex.split(command)],
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        pattern = "(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, result.stdout), (command, result.stdout)
