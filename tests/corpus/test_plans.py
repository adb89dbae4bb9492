"""Real plans, and plans with one mistake each, from the folder that CORPUS names."""

import csv
from pathlib import Path

import pytest
import yaml

from support import fx, fx_json
from support.corpus import CORPUS, PLANS

# The 2025 plans are from between releases, and no wheel runs them. The others' classes and settings
# come from forks of OpenFL, and an address is left for another tool to fill in.
REAL_ERRORS = {
    "2025-flower-connector": ["wrong-release"],
    "2025-secagg": ["secure-aggregation", "renamed-key"],
    "fl-post": ["unknown-class"],
    "medperf-fl-admin": ["missing-key", "missing-key"],
    "medperf-fl-post-anchors": ["unknown-setting"] * 3 + ["unknown-class"],
}


def rows(path):
    return list(csv.reader(path.read_text().splitlines()[1:], delimiter="\t"))


def findings(folder, *options):
    return fx_json("plan", "validate", folder, "--json", *options, status=None)["findings"]


@pytest.mark.parametrize("row", rows(PLANS / "mistakes/expected.tsv"), ids=lambda row: row[0])
def test_mistake(row):
    found = [
        f
        for f in findings(PLANS / "mistakes" / row[0], "--openfl", "1.7")
        if f["severity"] != "note"
    ]
    if row[1] == "none":
        assert found == []
    else:
        assert any(f["severity"] == row[1] and row[2] in f["message"] + f["help"] for f in found)
        assert row[1] == "error" or all(f["severity"] == "warning" for f in found)


@pytest.mark.parametrize(
    "folder", sorted(PLANS.glob("public/*/plan")), ids=lambda path: path.parent.name
)
def test_errors_in_public_plans_are_the_real_ones(folder):
    assert [f["rule"] for f in findings(folder) if f["severity"] == "error"] == REAL_ERRORS.get(
        folder.parent.name, []
    )


@pytest.mark.parametrize(("name", "release", "digest"), rows(PLANS / "public/hashes.tsv"))
def test_hash(name, release, digest):
    assert (
        fx("plan", "hash", "-p", PLANS / "public" / name, "--openfl", release).stdout[:96] == digest
    )


# Its other folders are from between releases. test_plan_facts.py has the wheels' own files.
@pytest.mark.parametrize(
    "folder", sorted(CORPUS.glob("openfl/defaults/1.?")), ids=lambda path: path.name
)
def test_built_in_defaults_are_the_shipped_ones(folder):
    names = [str(path.relative_to(folder)) for path in folder.rglob("*.yaml")]
    Path("plan.yaml").write_text(
        yaml.dump({name: {"defaults": f"plan/defaults/{name}"} for name in names})
    )
    merged = fx("plan", "print", "-p", "plan.yaml", "--openfl", folder.name[:3]).stdout
    assert merged == yaml.dump(
        {name: {"settings": {}, **yaml.safe_load((folder / name).read_text())} for name in names}
    )
