"""Where the release of OpenFL comes from, and what fx will not do on a guess."""

from pathlib import Path

import pytest

from support import fx, fx_json, history, pack, refused, small_model
from support.environment import environment
from support.plans import PLAN, ROUNDS, edit, findings

REQUIREMENTS = Path("requirements.txt")


@pytest.fixture
def unpinned():
    """A workspace whose plan leans on the defaults, and which names no release."""
    fx("workspace", "create", "--prefix", ".")
    REQUIREMENTS.unlink()


def chosen(*options, **env):
    return fx("plan", "validate", *options, env=env).stdout.rstrip().split(" for OpenFL ")[-1]


def test_facts_come_in_order(unpinned):
    installed = environment("1.8")
    assert chosen() == "1.9 (inferred; see --openfl)"
    assert chosen(PATH=installed) == "1.8 (as installed)"
    assert chosen(VIRTUAL_ENV=str(Path(installed).parent)) == "1.8 (as installed)"
    REQUIREMENTS.write_text("openfl==1.7.1\n")
    assert chosen(PATH=installed) == "1.7 (from requirements.txt)"
    assert chosen("--openfl", "1.6", PATH=installed) == "1.6"


@pytest.mark.parametrize(
    "text",
    [
        "openfl==1.7",
        "torch\r\n  OpenFL [a,b] == 1.7.* # ours; fixed\r\n",
        "openfl~=1.7.0",
        "openfl===1.7.1 \\\n  --hash=sha256:00",
        "openfl-contrib==1.6\n# openfl==1.8\nopenfl==1.7.1",
    ],
)
def test_a_requirement_that_names_one_release(unpinned, text):
    REQUIREMENTS.write_bytes(text.encode())
    assert chosen() == "1.7 (from requirements.txt)"


@pytest.mark.parametrize(
    "text",
    [
        "openfl",
        "openfl>=1.7",
        "openfl~=1.7",
        "openfl==1.*",
        "openfl==1.7; os_name=='nt'",
        "openfl==",
    ],
)
def test_a_requirement_that_does_not(unpinned, text):
    REQUIREMENTS.write_text(text)
    assert "inferred" in chosen()


def test_each_workspace_has_its_own_release():
    for release in ("1.6", "1.8"):
        fx("workspace", "create", "--prefix", release, "--openfl", release)
    plans = fx_json("plan", "validate", "--recursive", "--json")["plans"]
    assert [(plan["openfl"], plan["inferred"]) for plan in plans] == [
        ("1.6", False),
        ("1.8", False),
    ]


def test_an_unknown_release_stops_plan_commands_but_no_model(unpinned):
    REQUIREMENTS.write_text("openfl==1.10\n")
    assert [finding["rule"] for finding in findings(release=None)] == ["wrong-release"]
    refused("plan", "hash", saying=["1.10 (from requirements.txt)", "--openfl"])
    pack(small_model(), "zstd", to="save/init.pbuf")
    fx("model", "verify", "init")


def test_model_commands_merge_the_defaults_of_the_release(unpinned):
    pack(small_model(), "zstd", to="save/init.pbuf")
    edit("    init_state_path: save/init.pbuf\n", "")
    fx("model", "verify", "init", env={"PATH": environment("1.9")})
    refused("model", "verify", "init", env={"PATH": environment("1.7")}, saying="init_state_path")


def test_a_misspelt_setting_does_not_make_the_guess_older(unpinned):
    edit(ROUNDS, f"{ROUNDS}\n    db_stor_rounds: 2")
    assert "1 error, 0 warnings for OpenFL 1.9" in fx("plan", "validate", status=1).stdout


@pytest.mark.parametrize("verb", ["hash", "freeze"])
def test_a_hash_is_never_a_guess(unpinned, verb):
    pack(small_model(), "zstd", to="save/init.pbuf")
    refused("plan", verb, saying=["requirements.txt", "--openfl"])
    installed = fx("plan", verb, env={"PATH": environment("1.7.1")})
    assert "OpenFL 1.7 (as installed)" in installed.stderr
    assert fx("plan", "hash", "--openfl", "1.7").stdout[:8] in installed.stdout


def test_a_hash_that_all_releases_share_needs_no_fact(workspace):
    assert "defaults" not in PLAN.read_text()
    assert fx("plan", "hash").stdout == fx("plan", "hash", "--openfl", "1.5").stdout


def test_records_leave_a_guessed_hash_out(unpinned):
    digest = fx("plan", "hash", "--openfl", "1.9").stdout[:8]
    model = pack(small_model(), "zstd")
    fx("key", "generate", "-o", "signing", "--sign")
    for is_known in (False, True):
        signed = fx("model", "sign", model, "--sign-key", "signing", "--force")
        history.add(int(is_known))
        assert ("hash is not recorded" in signed.stderr) != is_known
        assert ("plan=" in Path(f"{model}.minisig").read_text()) == is_known
        assert ("plan=" in history.LOG.read_text()) == is_known
        REQUIREMENTS.write_text("openfl==1.9\n")
    assert digest in history.LOG.read_text()


def test_an_upgrade_moves_the_requirement(unpinned):
    REQUIREMENTS.write_text("torch\nopenfl ~= 1.7.0 # ours\nnumpy\n")
    fx("plan", "upgrade", "--to", "1.9", "--dry-run")
    assert chosen() == "1.7 (from requirements.txt)"
    fx("plan", "upgrade", "--to", "1.9")
    assert REQUIREMENTS.read_text() == "torch\nopenfl==1.9.* # ours\nnumpy\n"
