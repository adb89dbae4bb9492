"""How fx reads or infers the release of OpenFL, and what it knows of each."""

import hashlib
from pathlib import Path

import pytest
import yaml

from support import EXAMPLE, fx, plans
from support.plans import findings

PLAN = EXAMPLE / "plan/plan.yaml"
WORKFLOW = """\
aggregator: {defaults: plan/defaults/aggregator.yaml, settings: {rounds_to_train: 1}}
collaborator: {defaults: plan/defaults/collaborator.yaml}
federated_flow: {template: flows.Flow}
network: {defaults: plan/defaults/network.yaml}
"""


def change_section(name, section):
    plan = yaml.safe_load(plans.PLAN.read_text())
    plans.PLAN.write_text(yaml.dump({**plan, name: section}))


@pytest.mark.parametrize("text", ["1.7", "v1.7", "1.7.1", "1.7.10"])
def test_a_release_may_have_a_prefix_or_a_patch(text):
    assert "for OpenFL 1.7" in fx("plan", "validate", PLAN, "--openfl", text).stdout


@pytest.mark.parametrize(
    ("text", "release"), [("1.10", "1.10"), ("v1.10.2", "1.10"), ("1.70", "1.70")]
)
def test_a_later_release_is_named_as_one(text, release):
    result = fx("plan", "validate", PLAN, "--openfl", text, status=2)
    assert f"OpenFL {release} is newer than this fx" in result.stderr


@pytest.mark.parametrize("text", ["1", "1.", "1.0", "1.4", "1.07", "1.7x", "2.7", "1.4294967303"])
def test_anything_else_is_refused(text):
    result = fx("plan", "validate", PLAN, "--openfl", text, status=2)
    assert f"--openfl cannot be '{text}'" in result.stderr


@pytest.mark.parametrize(
    ("release", "package"), [("1.6", "experimental"), ("1.7", "experimental.workflow")]
)
def test_a_workflow_has_its_own_defaults(own_folder, release, package):
    plans.PLAN.parent.mkdir()
    plans.PLAN.write_text(WORKFLOW)
    network = {
        **dict.fromkeys(["agg_addr", "agg_port"], "auto"),
        "tls": True,
        "disable_client_auth": False,
        "client_reconnect_interval": 5,
        **({"hash_salt": "auto", "cert_folder": "cert"} if release == "1.6" else {}),
    }
    merged = {
        "aggregator": {
            "template": f"openfl.{package}.component.Aggregator",
            "settings": {"rounds_to_train": 1},
        },
        "collaborator": {"template": f"openfl.{package}.component.Collaborator", "settings": {}},
        "federated_flow": {"template": "flows.Flow", "settings": {}},
        "network": {"template": "openfl.federation.Network", "settings": network},
    }
    assert findings(release=release) == []
    expected = hashlib.sha384(yaml.dump(merged).encode()).hexdigest()
    assert expected in fx("plan", "hash", "--openfl", release).stdout


def test_a_workflow_is_upgraded_and_keeps_its_network(own_folder):
    old = WORKFLOW.replace(
        "collaborator.yaml",
        "collaborator.yaml, template: openfl.experimental.component.Collaborator",
    ).replace("network.yaml", "network.yaml, settings: {disable_client_auth: false}")
    plans.PLAN.parent.mkdir()
    plans.PLAN.write_text(old)
    fx("plan", "upgrade", "--to", "1.7")
    assert plans.PLAN.read_text() == old.replace("experimental", "experimental.workflow")


def test_stale_defaults_raise_no_alarm(workspace):
    change_section("network", {"defaults": "plan/defaults/network.yaml"})
    Path("plan/defaults").mkdir()
    Path("plan/defaults/network.yaml").write_text(
        "settings: {agg_addr: auto, agg_port: auto, tls: true, disable_client_auth: false}"
    )
    assert findings(release="1.7") == []


def test_gandlf_is_in_the_oldest_release(workspace):
    change_section("network", {"defaults": "plan/defaults/network.yaml"})
    change_section(
        "task_runner", {"template": "openfl.federated.task.runner_gandlf.GaNDLFTaskRunner"}
    )
    change_section(
        "data_loader", {"template": "openfl.federated.data.loader_gandlf.GaNDLFDataLoaderWrapper"}
    )
    assert findings(release="1.5") == []
