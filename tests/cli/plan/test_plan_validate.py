"""`fx plan validate`: what it reads, and how it reports."""

import shutil
from pathlib import Path

import pytest

from support import EXAMPLE, fx, fx_json, pack, small_model
from support.plans import COLS, KC, MODERN, PLAN, ROUNDS, SECRET, SITES, edit, findings

pytestmark = pytest.mark.usefixtures("workspace")


def test_the_example_is_sound():
    assert findings(EXAMPLE, release=None) == []


def test_absent_files_are_notes_and_an_absent_plan_is_an_error():
    COLS.unlink()
    SITES.unlink()
    assert fx("plan", "validate", "--strict").stdout.count("[absent-file]") == 4
    assert [finding["rule"] for finding in findings("nowhere.yaml")] == ["unreadable"]


def test_src_classes_need_their_files():
    Path("src/loader").mkdir(parents=True)
    assert [(f["rule"], f["line"]) for f in findings()] == [("missing-source", 20)]
    Path("src/runner.py").write_text("class Runner(PyTorchTaskRunner):\n    pass\n")
    assert findings() == []
    edit("train_task", "train_batches")
    assert [(f["rule"], f["severity"]) for f in findings()] == [("renamed-key", "error")]


def test_state_files():
    Path("save").mkdir()
    pack(small_model(), "kc", "--round", 10, to="save/best.pbuf")
    assert findings() == []
    pack(small_model(), "none", "--round", 10, to="save/init.pbuf")
    Path("save/last.pbuf").write_bytes(b"\n\x7f")
    assert [(f["rule"], f["severity"], f["line"]) for f in findings()] == [
        ("state-file", "error", 4),
        ("state-round", "warning", 4),
        ("state-file", "warning", 6),
    ]


@pytest.mark.parametrize(
    ("changes", "release"),
    [
        ((), "1.7"),
        (MODERN, "1.9"),
        (("use_tls: true", "tls: true\n    disable_client_auth: false"), "1.6"),
        ((ROUNDS, ROUNDS + "\n    typo: 1"), "1.7"),
    ],
)
def test_the_release_is_inferred(changes, release):
    edit(*changes)
    assert f"for OpenFL {release} (inferred" in fx("plan", "validate", status=None).stdout


@pytest.mark.parametrize(
    ("save", "complaints"),
    [
        (lambda text: text.replace("\n", "\r\n").encode(), []),
        (lambda text: text.rstrip().replace(": ", " : ").encode(), []),
        (lambda text: (text if "north," in text else "---\n" + text).encode(), []),
        (lambda text: text.encode("utf-8-sig"), [SITES]),
    ],
)
def test_files_as_people_save_them(save, complaints):
    clean = fx("plan", "hash").stdout
    for path in (PLAN, COLS, SITES):
        path.write_bytes(save(path.read_text()))
    assert fx("plan", "hash").stdout == clean
    assert [(f["rule"], Path(f["file"])) for f in findings()] == [
        ("encoding", p) for p in complaints
    ]


@pytest.mark.parametrize("path", [PLAN, COLS, SITES])
def test_utf16_is_a_finding_of_its_file(path):
    path.write_bytes(path.read_text().encode("utf-16"))
    (found,) = findings()
    assert (found["rule"], found["severity"], Path(found["file"])) == ("encoding", "error", path)


@pytest.mark.parametrize(
    ("line", "saying"),
    [("north,", "empty path"), ("north, \t", "empty path"), (",data", "no name")],
)
def test_data_yaml_needs_both_halves_of_a_line(line, saying):
    SITES.write_text(f"{line}\n{SITES.read_text()}")
    (found,) = [f for f in findings() if f["rule"] == "data-line"]
    assert found["line"] == 1 and saying in found["message"]


BOMB = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30))
TOWER = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"#" * (2**24 + 1), "larger"),
        (b"a: " + b"[" * 10**6, "nested"),
        (BOMB.encode(), "nodes"),
        (TOWER.encode(), "nested"),
        (b"a: caf\xe9", "UTF-8"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_at_once(content, words):
    PLAN.write_bytes(content)
    (finding,) = findings(release=None)
    assert words in finding["message"]


def test_text_format_and_strict():
    edit("n_clusters", "n_cluster")
    assert fx("plan", "validate", "--openfl", "1.7", "--ignore", "absent-file").stdout == (
        "plan/plan.yaml:46:5: warning: the pipeline 'kc' has no setting 'n_cluster'; "
        "OpenFL silently ignores it [unknown-setting]\n"
        "  46 |     n_cluster: 6\n"
        "     |     ^^^^^^^^^\n"
        "  help: did you mean 'n_clusters'?\n"
        "plan/plan.yaml: 0 errors, 1 warning for OpenFL 1.7\n"
    )
    fx("plan", "validate", "--strict", status=1)
    fx("plan", "validate", "--strict", "--ignore", "tls-off,unknown-setting")


@pytest.mark.parametrize("form", ["text", "json", "github", "sarif"])
def test_users_text_stays_text_and_keys_stay_hidden(form):
    edit(
        ROUNDS,
        ROUNDS + '\n    "a\\e[2J\\n::error::%0A": 1',
        KC,
        f"encrypted\n  settings: {{key: {SECRET}, b: 1}}",
    )
    shown = fx("plan", "validate", "--format", form, status=1).stdout
    assert "\x1b" not in shown
    assert "\n::error::" not in shown
    assert SECRET not in shown


def test_ci_formats_with_several_plans():
    edit("RESET", "reset")
    shutil.copytree("plan", "a, b/plan")
    options = ("plan", "validate", ".", "a, b", "--ignore", "absent-file", "--format")
    lines = fx(*options, "github", status=1).stdout.splitlines()
    assert [line.split("::")[1] for line in lines] == [
        f"error file={name}plan/plan.yaml,line=14,col=20,title=bad-value"
        for name in ("", "a%2C b/")
    ]
    (run,) = fx_json(*options, "sarif", status=1)["runs"]
    assert run["results"][1]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2C%20b/plan/plan.yaml"},
        "region": {"startLine": 14, "startColumn": 20},
    }
    assert run["results"][1]["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]


@pytest.mark.parametrize(
    ("rule", "old", "new"),
    [
        ("unknown-setting", "  train:\n", "  train:\n    agregation_type: {template: Median}\n"),
    ],
)
def test_a_plan_that_runs_to_a_wrong_model_is_an_error(rule, old, new):
    edit(old, new)
    assert [(each["rule"], each["severity"]) for each in findings()] == [(rule, "error")]
