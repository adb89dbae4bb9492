"""Each rule of `fx plan validate` finds its mistake, and raises no false alarm."""

from pathlib import Path

import pytest

from support import fx, refused
from support.mistakes import (
    EXACT_INIT,
    FEDERATION,
    FX_AGGREGATOR,
    FX_CLASSES,
    FX_COLLABORATOR,
    NO_DATA,
    QUANTIZE,
    SHARED_OPTIMIZER,
    TOO_MANY,
    aggregator_setting,
    chain,
    cutoff,
    federation,
    renamed,
    spelling,
    split_for,
)
from support.plans import GROUP, KC, MODERN, PLAN, RANDOM, ROUNDS, SECRET, edit, findings

pytestmark = pytest.mark.usefixtures("workspace")

MISTAKES = spelling.MISTAKES + federation.MISTAKES


@pytest.mark.parametrize(("rule", "severity", "at", "saying", "changes", "release"), MISTAKES)
def test_mistake(rule, severity, at, saying, changes, release):
    edit(*changes)
    (finding,) = findings(release=release)
    assert (finding["rule"], finding["severity"]) == (rule, severity)
    assert saying in finding["message"] + " " + finding["help"]
    line = Path(finding["file"]).read_text().split("\n")[finding["line"] - 1]
    assert line[finding["column"] - 1 :].startswith(at)


@pytest.mark.parametrize("names", [("collaborator1", "collaborator2"), ("site-a", "site-b")])
def test_each_leftover_name_is_found(names):
    edit(*renamed(*names))
    assert [(f["rule"], f["line"]) for f in findings()] == [("leftover-name", n) for n in (2, 3)]


@pytest.mark.parametrize("kind", ["CutoffTime", "Percentage"])
def test_under_1_5_a_round_ends_whatever_the_policy(kind):
    edit(*TOO_MANY, "CutoffTime", kind)
    (finding,) = (f for f in findings(release="1.5") if f["rule"] == "stragglers")
    assert finding["severity"] == "warning"
    assert "never applies" in finding["message"]


def test_every_rule_has_a_test():
    explained = fx("plan", "validate", "--explain", "all").stdout.split("\n\n")
    elsewhere = {
        "bad-silencer",
        "unreadable",
        "encoding",
        "absent-file",
        "missing-source",
        "state-file",
        "state-round",
        "last-ahead",
        "stale-database",
        "plain-database",
        "unsent-tensor",
        *"party package key certificate data-path disk".split(),
    }
    assert {text.split(":")[0] for text in explained} == {m.values[0] for m in MISTAKES} | elsewhere
    refused("plan", "validate", "--explain", "tls-of", saying="'tls-off'", status=2)


WORKFLOW = (
    "federated_flow:\n  template: src.flow.Flow\n  settings: {model: {template: src.flow.Net}}"
)


@pytest.mark.parametrize(
    "changes",
    [
        (),
        cutoff("straggler_cutoff_time: 9, minimum_reporting: 3"),
        cutoff("minimum_reporting: 4"),
        (*NO_DATA, "- north\n- south\n- east", ""),
        split_for(3),
        split_for(4),
        renamed("one", "two"),
        renamed("collaborator1", "collaborator2", "collaborator3"),
        (*FEDERATION, *SHARED_OPTIMIZER, "delta_updates: true", "delta_updates: false"),
        (
            *FX_CLASSES,
            *chain("fx_pipelines.QuantizePipeline", "fx_pipelines.EncryptedPipeline"),
            "{stages",
            "{exact_init: true, stages",
        ),
        (*FEDERATION, *aggregator_setting("patience: 60"), "RESET", "RESET\n    patience: 1.5"),
        (*FEDERATION, *aggregator_setting("own: 'encrypted:key_file={site}.key'")),
        (*FEDERATION, "RESET", "RESET\n    start: a.pbuf\n    own: encrypted:key_file={site}.key"),
        (*FEDERATION, "[acc]", "[val_loss]"),
        (*FEDERATION, *aggregator_setting("lower_is_better: true")),
        (
            *FEDERATION,
            *aggregator_setting("best_metric: acc\n    history: false\n    resume: false"),
        ),
        (*FX_AGGREGATOR, *QUANTIZE, *EXACT_INIT, FX_COLLABORATOR[0], "mine.Collaborator"),
        ("", "notes: {owner: me, checksum: " + SECRET + "}"),
        (
            "openfl.component.Aggregator",
            "src.mine.Aggregator",
            ROUNDS,
            ROUNDS + "\n    anything: [1]",
        ),
        ("openfl.component." + RANDOM, "mine.Assigner", GROUP, "percentage: 7"),
        (KC, "openfl_contrib.pipelines.SKCPipeline\n  settings: {key: value}"),
        (KC, "fx_pipelines.QuantizePipeline\n  settings: {max_error: 1e-3}"),
        (KC, "fx_pipelines.EncryptedPipeline\n  settings: {key_file: keys/absent.key}"),
        ("- north\n- south\n- east", ""),
        ("0.001", "'1e-3'", "50051", "auto", "[acc]", "[neg_log_loss, dice]"),
        ("", "extra:\n  a: &x {k: 1, j: 2}\n  b: {<<: *x, k: 3}  #\ta tab\n  c: 'and\there'"),
        ("", "api_layer: {settings: {}}", "validation, train]", "validation, from_python]"),
        (
            "",
            WORKFLOW,
            "use_tls: true",
            "tls: true\n    disable_client_auth: false",
            "north,",
            "north: ",
        ),
        (
            "validation, train]",
            "validation, analytics]",
            "  train:",
            "  analytics:",
            "train_task",
            "analytics",
        ),
        ("use_tls: true", "tls: false  # fx: ignore[tls-off, renamed-key]"),
        ("east,data/3", "east,data/3\n# fx: ignore\nwest,4"),
    ],
)
def test_no_false_alarm(changes):
    edit(*changes)
    assert findings() == []


@pytest.mark.parametrize(("release", "errors"), [("1.5", 2), ("1.6", 0), ("1.8", 0), ("1.9", 0)])
def test_fx_classes_know_only_some_releases(release, errors):
    edit(*FEDERATION)
    found = [f for f in findings(release=release) if "refuses to start" in f["message"]]
    assert [(f["rule"], f["severity"]) for f in found] == [("wrong-release", "error")] * errors


@pytest.mark.parametrize("release", ["1.8", "1.9"])
@pytest.mark.parametrize(
    "changes",
    [
        ("", "straggler_handling_policy: {defaults: plan/defaults/straggler_handling_policy.yaml}"),
        ("RESET", "RESET\n    device_assignment_policy: any\n    callbacks: null"),
        ("db_store_rounds: 2", "db_store_rounds: 1", "db_store_rounds: 2", "db_store_rounds: 0"),
        aggregator_setting("callbacks: []"),
    ],
)
def test_no_false_alarm_from_1_8(changes, release):
    edit(*MODERN, *changes)
    assert findings(release=release) == []


def test_a_removed_defaults_file_leaves_the_aggregator_without_its_class():
    file = "defaults: plan/defaults/federated-evaluation/aggregator.yaml"
    edit(*MODERN, "template: " + FX_AGGREGATOR[0], file)
    assert findings(release="1.8") == []
    assert {f["rule"] for f in findings(release="1.9")} == {"defaults-file", "missing-key"}


def test_upgrade_to_1_8_renames_delta_updates():
    fx("plan", "upgrade", "--openfl", "1.7", "--to", "1.8")
    assert "    use_delta_updates: true" in PLAN.read_text()
    assert findings(release="1.8") == []
