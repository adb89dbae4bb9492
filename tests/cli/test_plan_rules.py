"""Each rule of `fx plan validate` finds its mistake, and raises no false alarm."""

import shutil
from pathlib import Path

import pytest

from support import DATA, fx, refused
from support.plans import GROUP, KC, MODERN, RANDOM, ROUNDS, SECRET, TRAIN, edit, findings


@pytest.fixture(autouse=True)
def workspace(own_folder):
    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)


def policy(name, settings):
    return f"straggler_handling_policy:\n  template: openfl.component.{name}\n  settings: {{{settings}}}"


def aggregation(text):
    return TRAIN, f"{TRAIN}    aggregation_type: {text}\n"


def chain(*stages):
    listed = ", ".join(f"{{template: {stage}}}" for stage in stages)
    return KC, f"fx_pipelines.ChainPipeline\n  settings: {{stages: [{listed}]}}"


def case(rule, severity, at, saying, *changes, release="1.7"):
    """`at` is the text that the finding must point to."""
    return pytest.param(rule, severity, at, saying, changes, release, id=f"{rule}-{saying}")


FUNCTIONS = "openfl.interface.aggregation_functions"
QUANTIZE = KC, "fx_pipelines.QuantizePipeline\n  settings: {bits: 0.25}"
FX_AGGREGATOR = "openfl.component.Aggregator", "fx_pipelines.openfl.Aggregator"
FX_COLLABORATOR = "openfl.component.Collaborator", "fx_pipelines.openfl.Collaborator"
FX_CLASSES = (*FX_AGGREGATOR, *FX_COLLABORATOR)
FEDERATION = (*FX_CLASSES, *QUANTIZE)
SHARED_OPTIMIZER = "opt_treatment: RESET", "opt_treatment: CONTINUE_GLOBAL"


def aggregator_setting(text):
    return ROUNDS, f"{ROUNDS}\n    {text}"


def cutoff(settings):
    return "", policy("CutoffTimeBasedStragglerHandling", settings)


def renamed(*names):
    """The first sites under other names, in both files."""
    pairs = zip(("north", "south", "east"), names)
    return [text for old, new in pairs for text in (f"- {old}", f"- {new}", f"{old},", f"{new},")]


def split_for(count):
    return "batch_size: 64", f"batch_size: 64\n    collaborator_count: {count}"


TOO_MANY = cutoff("straggler_cutoff_time: 9, minimum_reporting: 4")
NO_DATA = "north,data/1\nsouth,data/2\neast,data/3", "# name,path"

MISTAKES = [
    case("stragglers", "warning", "4", "outlasts the cutoff", *TOO_MANY),
    case("name-mismatch", "warning", "north", "no site has a line", *NO_DATA),
    case("no-best-model", "warning", "train", "no best", "[aggregated_model_validation, ", "["),
    case("site-count", "warning", "2", "set it to 3", *split_for(2)),
    case("leftover-name", "warning", "one", "left over", *renamed("one")),
    case(
        "fx-classes", "error", FX_COLLABORATOR[0], "collaborator is not", *FX_AGGREGATOR, *QUANTIZE
    ),
    case("fx-classes", "error", FX_AGGREGATOR[0], "aggregator is not", *FX_COLLABORATOR, *QUANTIZE),
    case("fx-classes", "error", "openfl.pipelines.KC", "one of fx's pipelines", *FX_CLASSES),
    case("low-rate", "warning", "fx_pipelines.Quantize", "0.25 bits", *QUANTIZE),
    case("lossy-optimizer", "warning", "CONTINUE_GLOBAL", "Adam", *SHARED_OPTIMIZER),
    case("unknown-setting", "error", "history", "only fx's", *aggregator_setting("history: true")),
    case(
        "unknown-setting",
        "error",
        "resum",
        "'resume'",
        *FEDERATION,
        *aggregator_setting("resum: true"),
    ),
    case(
        "wrong-type",
        "error",
        "[1]",
        "best_metric",
        *FEDERATION,
        *aggregator_setting("best_metric: [1]"),
    ),
    case(
        "unknown-class",
        "error",
        "fx_pipelines.openfl.Agregator",
        FX_AGGREGATOR[1],
        FX_AGGREGATOR[0],
        "fx_pipelines.openfl.Agregator",
    ),
    case(
        "unknown-section",
        "warning",
        "packing",
        "without 'compression_pipeline'",
        "compression_pipeline",
        "packing",
    ),
    case("state-path", "warning", "save/init", "written over", "save/best", "save/init"),
    case(
        "bad-value",
        "warning",
        "[]",
        "no tasks",
        "  task_groups:\n",
        "  task_groups:\n      - {name: idle, percentage: 0.0, tasks: []}\n",
    ),
    case("syntax", "error", "\tbatch", "tab", "    batch_size", "\tbatch_size"),
    case("syntax", "error", "\t64", "PyYAML refuses", "batch_size: 64", "batch_size:\t64"),
    case("syntax", "error", "use_tls true", "expected ':'", "use_tls: true", "use_tls true"),
    case("syntax", "error", "!!python", "safe_load", "0.001", "!!python/tuple [1]"),
    case("syntax", "error", "*nowhere", "no anchor", "0.001", "*nowhere"),
    case("syntax", "error", "*loop", "itself", "0.001", "&loop [*loop]"),
    case("syntax", "error", "2025-13-01", "date", "0.001", "2025-13-01"),
    case("syntax", "error", "---", "second YAML document", "", "---\na: {}"),
    case(
        "duplicate-key",
        "warning",
        "rounds_to_train: 3",
        "line 7",
        ROUNDS,
        ROUNDS + "\n    rounds_to_train: 3",
    ),
    case("duplicate-key", "warning", "east,9", "east", "east,data/3", "east,data/3\neast,9"),
    case(
        "defaults-file",
        "warning",
        "plan/defaults",
        "tasks_torch.yaml",
        "tasks:\n  agg",
        "tasks:\n  defaults: plan/defaults/task_torch.yaml\n  agg",
    ),
    case(
        "unknown-section",
        "warning",
        "compresion",
        "'compression_pipeline'",
        "compression_",
        "compresion_",
    ),
    case("unknown-class", "error", "openfl.pipelines", "KCPipeline", "KCPipeline", "KCPipline"),
    case(
        "unknown-class",
        "error",
        "openfl.component.Agg",
        "'openfl.component.Aggregator'",
        "Aggregator",
        "Aggregater",
    ),
    case("unknown-class", "error", "openfl.component.Assigner", "abstract", RANDOM, "Assigner"),
    case(
        "unknown-class",
        "warning",
        "opnefl",
        "'openfl'",
        "openfl.component.Coll",
        "opnefl.component.Coll",
    ),
    case(
        "unknown-class",
        "error",
        "plan/defaults",
        "inherited",
        "template: src.runner.Runner",
        "defaults: plan/defaults/task_runner.yaml",
    ),
    case(
        "unknown-class",
        "error",
        FUNCTIONS,
        ".Median'",
        *aggregation(f"{{template: {FUNCTIONS}.Medain}}"),
    ),
    case(
        "unknown-setting",
        "error",
        "write_log",
        "TypeError",
        ROUNDS,
        ROUNDS + "\n    write_log: true",
    ),
    case("unknown-setting", "warning", "n_cluster", "'n_clusters'", "n_clusters", "n_cluster"),
    case(
        "unknown-setting",
        "error",
        "n_clusters",
        "level",
        "openfl.pipelines.KC",
        "fx_pipelines.Zstd",
    ),
    case("unknown-setting", "warning", "use_tls", "under 'settings'", "    use_tls", "  use_tls"),
    case(
        "unknown-setting",
        "warning",
        "setings",
        "'settings'",
        "settings:\n    lr",
        "setings:\n    lr",
    ),
    case(
        "unknown-setting",
        "error",
        "k: 1",
        "Median",
        *aggregation(f"{{template: {FUNCTIONS}.Median, settings: {{k: 1}}}}"),
    ),
    case("missing-key", "error", "aggregator", "rounds_to_train", ROUNDS, ""),
    case(
        "missing-key",
        "error",
        "aggregator",
        "best_state_path",
        "best_state_path: save/best.pbuf",
        "",
    ),
    case("missing-key", "error", "network", "agg_port", "agg_port: 50051", ""),
    case(
        "missing-key",
        "error",
        "aggregator",
        "'assigner' section",
        "assigner:",
        "extra:",
        RANDOM,
        "Mine",
    ),
    case("missing-key", "error", "train:", "'function'", TRAIN, ""),
    case("missing-key", "error", "kwargs", "'apply'", "apply: global, ", ""),
    case("missing-key", "error", "name", "percentage", GROUP, ""),
    case(
        "missing-key",
        "error",
        FUNCTIONS,
        "Python objects",
        *aggregation(f"{{template: {FUNCTIONS}.AdamAdaptiveAggregation}}"),
    ),
    case("wrong-type", "error", "version", "mapping", "", "version: 3"),
    case("wrong-type", "error", "ten", "whole number", ROUNDS, "rounds_to_train: ten"),
    case("wrong-type", "warning", "'false'", "takes for true", "use_tls: true", "use_tls: 'false'"),
    case("wrong-type", "error", "null", "kwargs", "{epochs: 1, metrics: [loss]}", "null"),
    case("wrong-type", "error", "Median", "aggregation_type", *aggregation("Median")),
    case("bad-value", "error", "reset", "'RESET'", "RESET", "reset"),
    case("bad-value", "error", "500510", "65535", "50051", "500510"),
    case(
        "bad-value",
        "error",
        "9",
        "from 1 to 8",
        KC,
        "openfl.pipelines.EdenPipeline\n  settings: {n_bits: 9}",
    ),
    case(
        "bad-value",
        "error",
        "0}",
        "at least 1",
        "",
        policy("CutoffTimeBasedStragglerHandling", "minimum_reporting: 0"),
    ),
    case("renamed-key", "warning", "tls", "silently ignores", "use_tls: true", "tls: false"),
    case("renamed-key", "error", "delta_updates", "crashes", release="1.9"),
    case("renamed-key", "warning", "delta_updates", "may not", release="1.8"),
    case(
        "renamed-key",
        "error",
        "openfl.component.Cut",
        "CutoffTimePolicy",
        *MODERN,
        "",
        policy("CutoffTimeBasedStragglerHandling", ""),
        release="1.8",
    ),
    case(
        "renamed-key",
        "error",
        "train_batches",
        "train_task",
        "src.runner.Runner",
        "openfl.federated.PyTorchTaskRunner",
        "train_task",
        "train_batches",
    ),
    case(
        "wrong-release",
        "error",
        "log_metric",
        "gone",
        ROUNDS,
        ROUNDS + "\n    log_metric_callback: {}",
    ),
    case(
        "wrong-release",
        "error",
        "secure_agg",
        "not yet",
        ROUNDS,
        ROUNDS + "\n    secure_aggregation: true",
    ),
    case(
        "wrong-release",
        "error",
        "api_layer",
        "cannot run",
        *MODERN,
        "",
        "api_layer: {}",
        release="1.8",
    ),
    case("float-as-text", "warning", "1e-3", "0.001", "0.001", "1e-3"),
    case("float-as-text", "error", "1e-8", "1.0e-08", GROUP, "percentage: 1e-8"),
    case("float-as-text", "error", "1e-2", "fails", "n_clusters: 6", "p_sparsity: 1e-2"),
    case(
        "key-in-plan",
        "error",
        SECRET,
        "leaked",
        KC,
        f"fx_pipelines.EncryptedPipeline\n  settings: {{key_file: {SECRET}}}",
    ),
    case("tls-off", "warning", "false", "TLS", "use_tls: true", "use_tls: false"),
    case("tls-off", "warning", "no", "pose as", "use_tls: true", "require_client_auth: no"),
    case("percentages", "error", "0.8", "add up to 0.8", GROUP, "percentage: 0.8"),
    case(
        "percentages",
        "error",
        "0.5",
        "2 of the 3",
        GROUP,
        "percentage: 0.5\n        tasks: [train]\n      - name: b\n        percentage: 0.5",
    ),
    case(
        "group-members",
        "error",
        "- name",
        "'east' is in no",
        RANDOM,
        "StaticGroupedAssigner",
        GROUP,
        "collaborators: [north, south]",
    ),
    case(
        "group-members",
        "error",
        "west",
        "not in cols",
        RANDOM,
        "StaticGroupedAssigner",
        GROUP,
        "collaborators: [north, south, east, west]",
    ),
    case(
        "selected-group",
        "error",
        "lerning",
        "'learning'",
        *MODERN,
        "task_groups:",
        "selected_task_group: lerning\n    task_groups:",
        release="1.9",
    ),
    case("undefined-task", "error", "trian", "'train'", "validation, train]", "validation, trian]"),
    case(
        "idle-task",
        "error",
        "train]",
        "no collaborator",
        "validation, train]",
        "validation]\n      - {name: b, percentage: 0, tasks: [train]}",
    ),
    case(
        "task-order", "error", "aggregated", "before any training", "apply: global", "apply: local"
    ),
    case(
        "task-weight",
        "warning",
        "fit:",
        "weigh the same",
        "validation, train]",
        "validation, fit]",
        "  train:",
        "  fit:",
    ),
    case("best-is-loss", "warning", "val_RMSE", "rises", "[acc]", "[acc, val_RMSE]"),
    case("stored-rounds", "error", "1", "for ever", "db_store_rounds: 2", "db_store_rounds: 1"),
    case(
        "stored-rounds",
        "warning",
        "1",
        "may need",
        *["db_store_rounds: 2", "db_store_rounds: 1"] * 2,
    ),
    case(
        "stored-rounds", "error", "0", "each new model", "db_store_rounds: 2", "db_store_rounds: 0"
    ),
    case(
        "xgboost",
        "error",
        FUNCTIONS,
        "use_delta_updates",
        "updates: true",
        "updates: false",
        KC,
        "openfl.pipelines.NoCompressionPipeline",
        *aggregation(f"{{template: {FUNCTIONS}.FedBaggingXGBoost}}"),
    ),
    case(
        "stragglers",
        "error",
        "80",
        "fraction",
        "",
        policy("PercentageBasedStragglerHandling", "percent_collaborators_needed: 80"),
    ),
    case(
        "stragglers",
        "error",
        "4",
        "lists 3",
        "",
        policy("PercentageBasedStragglerHandling", "minimum_reporting: 4"),
    ),
    case(
        "secure-aggregation",
        "error",
        "openfl.component.Cut",
        "WaitForAllPolicy",
        *MODERN,
        ROUNDS,
        ROUNDS + "\n    secure_aggregation: true",
        "",
        policy("CutoffTimePolicy", ""),
        release="1.9",
    ),
    case("roster", "warning", "East", "upper case", "- east", "- East", "east,", "East,"),
    case("roster", "error", "7", "quotes", "- east", "- 7", "east,", "7,"),
    case(
        "roster",
        "error",
        "",
        "fails to parse",
        "collaborators:\n- north\n- south\n- east",
        "# nobody",
    ),
    case("data-line", "error", "west: 4", "comma", "east,data/3", "east,data/3\nwest: 4"),
    case("data-line", "warning", "east", "spaces", "east,", "east, "),
    case("name-mismatch", "warning", "east", "no line", "east,data/3", ""),
    case("name-mismatch", "warning", "east", "refuse", "- east", ""),
    case(
        "short-name",
        "warning",
        "KC",
        "openfl.pipelines.KCPipeline",
        "openfl.pipelines.KCPipeline",
        "KC",
    ),
    case("chain-order", "error", "zstd", "does not compress", *chain("encrypted", "zstd")),
    case(
        "lossy-encryption",
        "warning",
        "fx_pipelines.Chain",
        "first model",
        *chain("quantize", "encrypted"),
    ),
    case(
        "lossy-deltas",
        "warning",
        "openfl.pipelines",
        "not compressed",
        "updates: true",
        "updates: false",
    ),
]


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
        "unsent-tensor",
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
        (*FX_CLASSES, *chain("fx_pipelines.QuantizePipeline", "fx_pipelines.EncryptedPipeline")),
        (*FEDERATION, "[acc]", "[val_loss]"),
        (*FEDERATION, *aggregator_setting("lower_is_better: true")),
        (
            *FEDERATION,
            *aggregator_setting("best_metric: acc\n    history: false\n    resume: false"),
        ),
        (*FX_AGGREGATOR, *QUANTIZE, FX_COLLABORATOR[0], "mine.Collaborator"),
        ("", "notes: {owner: me, checksum: " + SECRET + "}"),
        (
            "openfl.component.Aggregator",
            "src.mine.Aggregator",
            ROUNDS,
            ROUNDS + "\n    anything: [1]",
        ),
        ("openfl.component." + RANDOM, "mine.Assigner", GROUP, "percentage: 7"),
        (KC, "openfl_contrib.pipelines.SKCPipeline\n  settings: {key: value}"),
        (KC, "fx_pipelines.QuantizePipeline\n  settings: {max_error: 1e-3, exclude: ['*.bias']}"),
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


@pytest.mark.parametrize("release", ["1.5", "1.8", "1.9"])
def test_fx_classes_know_only_some_releases(release):
    edit(*FEDERATION)
    found = [f for f in findings(release=release) if "refuses to start" in f["message"]]
    assert [(f["rule"], f["severity"]) for f in found] == [("wrong-release", "error")] * 2


def test_fx_classes_refuse_masks_under_a_lossy_pipeline():
    edit(*FEDERATION, *aggregator_setting("secure_aggregation: true"))
    assert "secure-aggregation" in {f["rule"] for f in findings()}
    edit(QUANTIZE[1], "fx_pipelines.ZstdPipeline")
    assert "secure-aggregation" not in {f["rule"] for f in findings()}
