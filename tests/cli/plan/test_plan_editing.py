"""`plan set`, `plan upgrade` and `validate --fix` change what they must, and no other byte."""

import copy
import json
import random
import subprocess

import pytest
import yaml

from support import FX, fx, refused
from support.plans import KC, PLAN, edit, findings

pytestmark = pytest.mark.usefixtures("workspace")

ODD_FORMS = """\
notes:   # Of every form.
  shared: &shared {depth: 3, names: [a, 'b c']}
  alias: *shared
  merged:
    <<: *shared
    own: "größe"   # trailing
  flush:
  - 1
  - key: value
    other: &unused 2
  empty:
  brackets: { }
  dotted.name: 1.5
  several: [1,
     2, ]
  folded: plain text
    on two lines
  kept: |+
    text

  last: >
    a block
"""
VALUES = [
    7,
    -0.5,
    1e-7,
    True,
    None,
    "",
    "yes",
    "a: b",
    'it\'s\n"é"',
    "1e-3",
    [1, [], {"k": "#"}],
    {},
]


def plan_set(key, value, **options):
    return fx("plan", "set", "--openfl", "1.7", "--", key, value, **options)


def places(node, path):
    yield path
    if isinstance(node, dict):
        yield (*path, "new", "deeper")
    items = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else []
    )
    for step, child in items:
        yield from places(child, (*path, step))
    if node is None:
        yield (*path, "new")


def changed(node, path, value):
    if not path:
        return value
    node = copy.copy(node) or {}
    below = node[path[0]] if isinstance(node, list) else node.get(path[0])
    node[path[0]] = changed(below, path[1:], value)
    return node


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_pyyaml_sees_just_that_value_changed(line_end):
    choose = random.Random(len(line_end)).choice
    text = "\ufeff" + (PLAN.read_text() + ODD_FORMS).replace("\n", line_end)
    old = yaml.safe_load(text)
    for path in list(places(old["notes"], ("notes",)))[1:]:
        PLAN.write_bytes(text.encode())
        value = choose(VALUES)
        typed = yaml.safe_dump([value], default_flow_style=True, width=999).strip()[1:-1]
        result = plan_set(".".join(map(str, path)), typed, status=None)
        new = PLAN.read_bytes().decode()
        if path[1] == "shared":
            assert "share an anchor" in result.stderr and new == text
            continue
        assert result.returncode == 0, (path, value, result.stderr)
        assert json.dumps(yaml.safe_load(new), sort_keys=True) == json.dumps(
            changed(old, path, value), sort_keys=True
        ), (path, new)
        assert new.startswith(text[: text.index("  shared")])
        assert new.count("\n") == new.count(line_end)


def test_set_touches_only_the_value():
    edit("rounds_to_train: 10", "rounds_to_train  :   10  # agreed", "save/best.pbuf", '"b.pbuf"')
    old = PLAN.read_text()
    assert "hash has changed" in plan_set("aggregator.settings.rounds_to_train", 50).stderr
    plan_set("aggregator.settings.best_state_path", "c.pbuf")
    plan_set("aggregator.settings.write_logs", "true")
    assert PLAN.read_text() == old.replace(":   10", ":   50").replace("b.pbuf", "c.pbuf").replace(
        "collaborator:", "    write_logs: true\ncollaborator:"
    )
    assert "hash" not in plan_set("aggregator.settings.rounds_to_train", 50).stderr


@pytest.mark.parametrize(
    "key, value, saying",
    [
        ("aggregator.settings.rounds_to_train", "[1]", "whole number"),
        ("aggregator.settings.rounds_to_trian", "5", "did you mean 'rounds_to_train'"),
        ("aggregator.settings.rounds_to_train.more", "5", "has no 'more'"),
        ("assigner.settings.task_groups.1.name", "b", "has no '1'"),
        ("network.settings.agg_addr", "[unclosed", "the value"),
    ],
)
def test_set_refuses_what_would_be_an_error(key, value, saying):
    refused("plan", "set", "--openfl", "1.7", key, value, saying=saying)


@pytest.mark.parametrize("key", ["extra.on", "extra.on.0", "extra.on.0.a"])
def test_set_refuses_a_key_that_yaml_reads_as_something_else(key):
    edit("", "extra:\n  on: [{a: 1}]")
    refused("plan", "set", key, "2", saying="by hand")


def merged(release):
    return json.loads(fx("plan", "print", "--json", "--openfl", release).stdout)


def test_set_keeps_the_rest_of_an_inherited_task():
    old = PLAN.read_text()
    tasks = old[old.index("\ntasks:") : old.index("\ncompression")]
    edit(tasks, "\ntasks:\n  defaults: plan/defaults/tasks_torch.yaml")
    before = merged("1.7")
    plan_set("tasks.train.kwargs.epochs", 3)
    assert merged("1.7") == changed(before, ("tasks", "train", "kwargs", "epochs"), 3)


OLD_NETWORK = (
    "defaults: plan/defaults/network.yaml\n  settings:\n    disable_client_auth: no  # mTLS\n"
)


def test_upgrade_renames_inverts_and_shows_the_defaults():
    edit("template: openfl.federation.Network\n  settings:\n", OLD_NETWORK, "use_tls", "'tls'")
    old = PLAN.read_text()
    preview = fx("plan", "upgrade", "--to", "1.7", "--dry-run").stdout
    assert PLAN.read_text() == old and "+    require_client_auth: true  # mTLS" in preview

    result = fx("plan", "upgrade", "--to", "1.9")
    assert PLAN.read_text() == (
        old.replace("disable_client_auth: no", "require_client_auth: true")
        .replace("'tls'", "'use_tls'")
        .replace("delta_updates", "use_delta_updates")
    )
    assert '+ network.settings.transport_protocol: "grpc"' in result.stdout
    assert "hash has changed" in result.stderr
    assert "transport" in fx("plan", "diff", "--openfl", "1.7", "--to", "1.9", status=1).stdout


def test_upgrade_leaves_what_has_no_successor():
    edit("    db_store_rounds: 2\n", "    log_metric_callback: {}\n", "use_tls", "tls")
    assert "log_metric_callback" in fx("plan", "upgrade", "--to", "1.7", status=1).stdout
    assert "use_tls" in PLAN.read_text() and "log_metric_callback" in PLAN.read_text()


def test_fix_mends_only_what_is_certain():
    edit(
        "0.001",
        "1e-3\n    tag: 12e3",
        KC,
        "zstd",
        "use_tls",
        "tls",
        "opt_treatment",
        "opt_treatmnet",
    )
    old = PLAN.read_text()
    certain = old.replace("1e-3", "0.001").replace("zstd", "fx_pipelines.ZstdPipeline")
    findings("--fix", release=None)
    assert PLAN.read_text() == certain
    left = findings("--fix")
    assert PLAN.read_text() == certain.replace("tls", "use_tls")
    assert {finding["rule"] for finding in left} == {"float-as-text", "unknown-setting"}


def test_fix_writes_a_whole_number_where_one_is_wanted():
    edit("rounds_to_train: 10", "rounds_to_train: 1e3")
    assert findings("--fix") == []
    assert "rounds_to_train: 1000\n" in PLAN.read_text()


def test_fix_does_not_choose_between_two_keys():
    edit("use_tls: true", "use_tls: true\n    tls: false")
    old = PLAN.read_text()
    assert "renamed-key" in [finding["rule"] for finding in findings("--fix")]
    assert PLAN.read_text() == old


def test_edits_at_once_all_stand():
    wanted = {f"note{number}": number for number in range(12)}
    editors = [
        subprocess.Popen([FX, "plan", "set", "-q", f"task_runner.settings.{key}", str(value)])
        for key, value in wanted.items()
    ]
    assert [editor.wait() for editor in editors] == [0] * len(wanted)
    assert wanted.items() <= yaml.safe_load(PLAN.read_text())["task_runner"]["settings"].items()
