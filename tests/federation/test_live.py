"""fx's classes from the wheel, in short real federations of separate processes."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from federation.src.taskrunner import first_model

import fx_pipelines
from support import assert_identical, fx
from support.parties import (
    RELEASE,
    Parties,
    certify,
    federate,
    log,
    prepare,
    straggler_policy,
    wait_until,
)

TRANSPORTS = ["grpc", "rest"] if RELEASE >= (1, 9) else ["grpc"]
PATIENCE = 6


def workspace(transport="grpc", tls=False, policy=None, aggregator=(), collaborator=()):
    def adjust(plan):
        plan["aggregator"]["settings"].update(aggregator)
        plan["collaborator"]["settings"].update(collaborator)
        network = plan["network"]["settings"]
        if transport != "grpc":
            network["transport_protocol"] = transport
        if tls:
            network.update(
                {"agg_addr": "localhost", "use_tls" if RELEASE >= (1, 7) else "tls": True}
            )
        if policy:
            plan["straggler_handling_policy"] = policy

    env = prepare("federation", adjust)
    np.savez("first.npz", **first_model())
    fx("model", "pack", "-i", "first.npz", "--round", 0)
    if tls:
        certify(env)
    return env


def scores():
    rounds = map(json.loads, fx("history", "list", "--json").stdout.splitlines())
    return [each["metrics"]["accuracy"] for each in rounds]


def check_the_end(*sites):
    last = fx_pipelines.load("save/last.pbuf", "keys/model.key")
    for site in sites:
        assert_identical(last, dict(np.load(f"held-{site}.npz")))
    first, *_, final = scores()
    assert len(scores()) == 4 and first < 0.3 and final > 0.65
    assert not list(Path().rglob("tensor.db*"))


def start_sites_first(parties):
    """So that a short patience is not spent on their imports."""
    for site in ("site-a", "site-b"):
        parties.start(site)
    wait_until(lambda: all("Waiting up to" in log(site) for site in ("site-a", "site-b")))
    parties.start("aggregator")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_restarts_under_mutual_tls(transport):
    env = workspace(
        transport,
        tls=True,
        aggregator={"persist_checkpoint": True},
        collaborator={"opt_treatment": "CONTINUE_GLOBAL"},
    )
    Path("kill-aggregator").write_text("1 train")
    Path("kill-site-b").write_text("2 locally_tuned_model_validation")
    with Parties(env) as parties:
        parties.start("aggregator")
        # Under TLS, OpenFL's REST client cannot be built before the server is up.
        wait_until(lambda: transport == "grpc" or "Starting Aggregator" in log("aggregator"))
        parties.start("site-a")
        parties.start("site-b")
        assert parties.wait(restart=True) == [0, 0, 0] and parties.restarts == 2
    assert "Round 2: down" in log("aggregator")
    assert "'model' went down whole" not in log("aggregator")
    assert [path.name for path in Path("local_state").iterdir()] == ["history"]
    check_the_end("site-a", "site-b")


def test_a_straggler_that_vanishes_is_left_behind():
    cutoff = {"straggler_cutoff_time": 2, "minimum_reporting": 1}
    policy = {"template": straggler_policy("CutoffTime"), "settings": cutoff}
    env = workspace(policy=policy, aggregator={"patience": PATIENCE})
    Path("kill-site-b").write_text("0 train")
    with Parties(env) as parties:
        start_sites_first(parties)
        assert parties.wait("aggregator", "site-a", "site-b") == [0, 0, -signal.SIGKILL]
    check_the_end("site-a")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_failed_task_ends_every_party(transport):
    env = workspace(transport, aggregator={"patience": 20})
    Path("fail-site-b").touch()
    with Parties(env) as parties:
        start_sites_first(parties)
        assert parties.wait() == [1, 1, 1]
    assert "jane-doe" in log("site-b")
    for party in ("aggregator", "site-a"):
        assert "site 'site-b' failed in 'train' of round 0: FileNotFoundError" in log(party)
        assert "jane-doe" not in log(party)


def test_a_long_task_is_waited_for_but_a_vanished_site_is_not():
    env = workspace(aggregator={"patience": PATIENCE})
    Path("slow-site-b").touch()
    Path("kill-site-b").write_text("1 train")
    with Parties(env) as parties:
        start_sites_first(parties)
        wait_until(Path("held-site-b.npz").exists)
        time.sleep(PATIENCE + 2)
        Path("slow-site-b").unlink()
        assert parties.wait("aggregator", "site-a") == [1, 1]
    for party in ("aggregator", "site-a"):
        assert f"round 1 waits for 'site-b', silent for {PATIENCE} seconds" in log(party)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_site_gives_up_on_the_aggregator(fate):
    env = workspace(collaborator={"patience": PATIENCE})
    with Parties(env) as parties:
        parties.start("aggregator")
        wait_until(lambda: "Starting Aggregator" in log("aggregator"))
        parties.start("site-a")
        wait_until(Path("held-site-a.npz").exists)
        parties.processes["aggregator"].send_signal(fate)
        assert parties.wait("site-a") == [1]
    assert f"cannot reach the aggregator for {PATIENCE} seconds" in log("site-a")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_site_with_another_plan_stops_at_once(transport):
    env = workspace(transport)
    plan = Path("plan/plan.yaml").read_text()
    Path("plan/other.yaml").write_text(plan.replace("rounds_to_train: 3", "rounds_to_train: 4"))
    with Parties(env) as parties:
        parties.start("aggregator")
        parties.start("site-a", "-p", "plan/other.yaml")
        assert parties.wait("site-a") == [1]
    assert "the aggregator refused this site" in log("site-a")


if RELEASE >= (1, 7):  # Before, there are no such runs.

    def test_an_evaluation_scores_the_model_and_changes_no_file():
        env = workspace(aggregator={"rounds_to_train": 1})
        federate(env, afresh=False)
        final = scores()[-1]
        Path("save/init.pbuf").write_bytes(Path("save/last.pbuf").read_bytes())
        before = {path: path.read_bytes() for path in Path("save").rglob("*") if path.is_file()}
        Path("aggregator.log").unlink()
        with Parties(env) as parties:
            parties.start_all("--task_group", "evaluation")
            assert parties.wait() == [0, 0, 0]
        assert f"aggregated_model_validation gave accuracy {final:g}" in log("aggregator")
        assert before == {p: p.read_bytes() for p in Path("save").rglob("*") if p.is_file()}
