"""A deployed job loses its second site in the second of four rounds."""

import time
from pathlib import Path

import numpy as np
import pytest
from flare import deployment
from flare.job import regression

from support import new_key

ROUNDS = 4
# FLARE ends a job that has fewer sites than its minimum, and waits a minute for a dead one.
GO_ON_WITH_ONE = (
    "recipe._job.job.min_clients = 1; "
    "recipe.add_server_config({'dead_client_grace_period': 1, 'dead_client_check_lead_time': 1})"
)


def run(event, settings=""):
    def spec(key):
        return f"quantize:bits=1+encrypted:key_file={Path.cwd() / key}.key"

    def meanwhile(restart):
        signs = [Path(f"{site}.waits") for site in deployment.SITES]
        deployment.wait_until(lambda: all(sign.exists() for sign in signs))
        event(restart)
        for sign in signs:
            sign.unlink()

    first = regression.initial()
    np.savez("start.npz", **first)
    for name in ("model", *deployment.SITES):
        new_key(f"{name}.key")
    sites = {site: spec(site) for site in deployment.SITES}
    lines = (
        f"from fx_pipelines import flare; flare.add(recipe, '{spec('model')}', "
        f"sites={sites}, own='{spec('{SITE_NAME}')}', start='{Path.cwd()}/start.npz'); {settings}"
    )
    relay, _ = deployment.run("stalling", ROUNDS, lines, meanwhile=meanwhile)

    final = np.load("final.npz")
    assert final["bias"][0] == ROUNDS
    assert regression.score(final) < regression.score(first) / 10
    down, up = (relay.between(0, time.time(), way) for way in ("down", "up"))
    print(f"{down} bytes down, {up} up")
    assert max(down, up) < first["weight"].nbytes / 2


def test_a_site_is_killed_and_restarted():
    """FLARE does not give the job back to it, and goes on with the other."""
    run(lambda restart: restart("site-2"), GO_ON_WITH_ONE)


def test_a_site_is_removed_and_the_keys_are_changed():
    def remove(_):
        for name in ("model", *deployment.SITES):
            Path(f"{name}.key").unlink()
        new_key("model.key")
        new_key("site-1.key")

    run(remove)
    assert Path("localhost.log").read_text().count("assigned task to client site-2") == 2
    assert "request from Server to end current RUN" in Path("site-2.log").read_text()


GATHER_FOR_20_SECONDS = """
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator as Mean
from nvflare.app_common.shareablegenerators import FullModelShareableGenerator
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
recipe._job._deploy_map["server"].app_config.workflows.clear()
recipe._job.to_server(Mean(expected_data_kind="WEIGHTS"), id="aggregator")
recipe._job.to_server(FullModelShareableGenerator(), id="shareable_generator")
recipe._job.to_server(ScatterAndGather(persistor_id="persistor", train_timeout=20))
"""


@pytest.mark.parametrize("is_killed", [True, False], ids=["FedAvg", "ScatterAndGather"])
def test_under_masks_the_job_ends_and_keeps_its_checkpoint(is_killed):
    def meanwhile(restart):
        signs = [Path(f"{site}.waits") for site in deployment.THREE_SITES]
        deployment.wait_until(lambda: all(sign.exists() for sign in signs))
        for sign in signs[::2]:
            sign.unlink()
        if is_killed:
            restart("site-2")

    np.savez("start.npz", **regression.initial())
    settings = GO_ON_WITH_ONE if is_killed else GATHER_FOR_20_SECONDS
    lines = f"{deployment.lines_that_mask('bits=2')}\n{settings}"
    with pytest.raises(AssertionError, match="FINISHED:"):
        deployment.run("stalling", ROUNDS, lines, sites=deployment.THREE_SITES, meanwhile=meanwhile)
    assert "no sum: nothing came from 'site-2'" in Path("localhost.log").read_text()
    assert np.load("final.npz")["bias"] == pytest.approx(1, abs=1e-3)
