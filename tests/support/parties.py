"""Makes a workspace for a real federation, and runs its parties on loopback."""

import importlib.metadata
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import yaml

from support import FX, ROOT, fx, new_key

HERE = ROOT / "tests/federation"
RELEASE = tuple(map(int, importlib.metadata.version("openfl").split(".")[:2]))


def straggler_policy(kind):
    """The template for "Percentage" or "CutoffTime"."""
    if RELEASE >= (1, 8):
        return f"openfl.component.aggregator.straggler_handling.{kind}Policy"
    return f"openfl.component.straggler_handling_functions.{kind}BasedStragglerHandling"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def prepare(template, adjust):
    """`adjust` edits the plan. Returns the parties' environment."""
    fx("workspace", "create", "--prefix", ".", "--template", template)
    shutil.copytree(HERE / "src", "src")
    Path("requirements.txt").unlink()  # Or OpenFL would run pip.
    if not Path("keys/model.key").exists():
        new_key("keys/model.key")
    plan = yaml.safe_load(Path("plan/plan.yaml").read_text())
    plan["aggregator"]["settings"]["rounds_to_train"] = 3
    plan["task_runner"]["template"] = "src.learner.Runner"
    plan["data_loader"] = {"template": "src.learner.Loader", "settings": {"batch_size": 128}}
    plan["network"]["settings"] = {
        "agg_addr": "127.0.0.1",
        "agg_port": free_port(),
        "use_tls": False,
        "tls": False,  # Its name in OpenFL 1.6.
    }
    adjust(plan)
    Path("plan/plan.yaml").write_text(yaml.safe_dump(plan))

    Path("bin").mkdir()
    Path("bin/fx").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE}/openfl_fx.py" "$@"\n')
    Path("bin/fx").chmod(0o755)
    return {
        **os.environ,
        "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}/pipelines/python:{os.environ.get('PYTHONPATH', '')}",
        "no_proxy": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
    }


def federate(env, afresh=True):
    """Through this fx, which hands each command over. Returns how many were killed and restarted."""
    if afresh:
        subprocess.run([FX, "plan", "initialize", "-a", "127.0.0.1"], env=env, check=True)
    sites = yaml.safe_load(Path("plan/cols.yaml").read_text())["collaborators"]
    commands = ["aggregator start", *(f"collaborator start -n {site}" for site in sites)]
    parties = [subprocess.Popen([FX, *command.split()], env=env) for command in commands]
    restarts = 0
    try:
        while None in (statuses := [party.poll() for party in parties]):
            if -signal.SIGKILL in statuses:
                i = statuses.index(-signal.SIGKILL)
                parties[i] = subprocess.Popen(parties[i].args, env=env)
                restarts += 1
            elif any(statuses):  # The others would wait for it forever.
                break
            time.sleep(0.5)
        assert statuses == [0] * len(parties)
    finally:
        for party in parties:
            party.kill()
    return restarts


def traffic():
    return [json.loads(line) for line in Path("traffic.jsonl").read_text().splitlines()]
