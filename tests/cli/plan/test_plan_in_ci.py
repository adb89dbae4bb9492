"""`fx plan validate` over a whole repository, and the fixes in its SARIF."""

import shutil
from pathlib import Path

from support import fx, fx_json

VALIDATE = ("plan", "validate", "--openfl", "1.7")


def workspaces(*folders):
    fx("workspace", "create", "--prefix", ".model", "--template", "zstd")
    for folder in folders:
        shutil.copytree(".model", folder)


def checked(*arguments):
    return [plan["file"] for plan in fx_json(*VALIDATE, "-r", "--json", *arguments)["plans"]]


def test_finds_the_users_workspaces_once_and_in_order():
    workspaces("b", "b/inner", "a/deep/er", "env/lib/site-packages/openfl", ".git/x")
    Path("a/loop").symlink_to("..")
    plans = [f"{folder}/plan/plan.yaml" for folder in ("a/deep/er", "b", "b/inner")]
    assert checked() == checked("./") == checked("a/", "./b", ".") == plans
    assert checked(".git") == [".git/x/plan/plan.yaml"]


def test_one_summary():
    workspaces("a", "b", "c")
    Path("a/plan/plan.yaml").write_text("[")
    fx("plan", "set", "network.settings.use_tls", "false", "-p", "b")
    findings = fx_json(*VALIDATE, "a", "b", "c", "--json", status=1)["findings"]
    assert [f["severity"] for f in findings if f["severity"] != "note"] == ["error", "warning"]
    summary = "3 workspaces checked, {} failed: 1 error, 1 warning\n"
    for form in ("text", "github"):
        assert fx(*VALIDATE, "-r", "--format", form, status=1).stdout.endswith(summary.format(1))
    assert fx(*VALIDATE, "-r", "--strict", "--json", status=1).stderr.endswith(summary.format(2))


def test_a_search_that_checks_nothing_fails():
    workspaces("a")
    Path("empty").mkdir()
    assert "in or below 'empty'" in fx(*VALIDATE, "-r", "a", "empty", status=1).stderr
    assert "'typo' is not a folder" in fx(*VALIDATE, "-r", "typo", status=1).stderr
    assert "not -p" in fx(*VALIDATE, "-r", "-p", "a", status=2).stderr


def test_sarif_fixes_do_what_fix_does():
    plan = Path("plan.yaml")
    text = (
        "network:\n  settings: {é: 1, disable_client_auth: true}\n  defaults: plan/defaults/network.yaml\n"
        "compression_pipeline:\n  template: 'zstd'\n"
    )
    plan.write_text(text)
    log = fx_json(*VALIDATE, plan, "--format", "sarif", status=1)
    assert log["$schema"].endswith("/sarif-schema-2.1.0.json")
    (run,) = log["runs"]
    edits = []
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert f"ignore[{result['ruleId']}]" in rule["help"]["text"]
        for fix in result.get("fixes", []):
            (change,) = fix["artifactChanges"]
            assert change["artifactLocation"] == {"uri": "plan.yaml"}
            edits += change["replacements"]
    assert len(edits) == 3

    lines = [list(line) for line in text.splitlines(keepends=True)]
    for edit in sorted(edits, key=lambda edit: -edit["deletedRegion"]["startColumn"]):
        at, new = edit["deletedRegion"], edit["insertedContent"]["text"]
        lines[at["startLine"] - 1][at["startColumn"] - 1 : at["endColumn"] - 1] = new
    fx(*VALIDATE, plan, "--fix", status=1)
    assert plan.read_text() == "".join(map("".join, lines))


def test_sarif_doubles_the_braces_of_a_message():
    Path("plan.yaml").write_text("network:\n  settings: {'{0}': 1}\n")
    (run,) = fx_json(*VALIDATE, "plan.yaml", "--format", "sarif", status=1)["runs"]
    findings = fx_json(*VALIDATE, "plan.yaml", "--json", status=1)["findings"]
    assert any("'{0}'" in finding["message"] for finding in findings)
    for result, finding in zip(run["results"], findings, strict=True):
        assert result["message"]["text"].format().startswith(finding["message"])
