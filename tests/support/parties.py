"""Makes a workspace for a real federation, and runs its parties on loopback."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import yaml

from support import ROOT, fx, new_key
from support.roster import new_roster

HERE = ROOT / "tests/federation"
RELEASE = tuple(map(int, importlib.metadata.version("openfl").split(".")[:2]))
SECONDS = 600  # After which a party is taken to hang.

# OpenFL's commands, in one process because each would take seconds to start.
CERTIFY = """
import sys
from openfl.interface.cli import entry
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        entry()
    except SystemExit as end:
        assert not end.code, command
"""


def straggler_policy(kind):
    """The template for "Percentage" or "CutoffTime"."""
    if RELEASE >= (1, 8):
        return f"openfl.component.aggregator.straggler_handling.{kind}Policy"
    return f"openfl.component.straggler_handling_functions.{kind}BasedStragglerHandling"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(venv=sys.prefix, wheel=None):
    """The parties' environment. `wheel` is a folder that has the wheel, if `venv` has not."""
    folders = [Path(folder) for folder in (wheel, venv) if folder]
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("FX")},
        "PATH": ":".join([*(str(folder / "bin") for folder in folders), os.defpath]),
        "PYTHONPATH": ":".join(map(str, filter(None, [HERE / "hooks", wheel]))),
        "no_proxy": "127.0.0.1,localhost",
        "OMP_NUM_THREADS": "1",
    }


def prepare(template, adjust=lambda plan: None):
    """`adjust` edits the plan. Returns the parties' environment."""
    release = "{}.{}".format(*RELEASE)
    fx("workspace", "create", "--prefix", ".", "--template", template, "--openfl", release)
    shutil.copytree(HERE / "src", "src", dirs_exist_ok=True)
    Path("requirements.txt").unlink()  # Or OpenFL would run pip.
    if not Path("keys/model.key").exists():
        new_key("keys/model.key")
    plan = yaml.safe_load(Path("plan/plan.yaml").read_text())
    plan["aggregator"]["settings"]["rounds_to_train"] = 3
    plan["collaborator"].setdefault("settings", {})
    plan["network"]["settings"] = {
        "agg_addr": "127.0.0.1",
        "agg_port": free_port(),
        "use_tls" if RELEASE >= (1, 7) else "tls": False,
    }
    adjust(plan)
    Path("plan/plan.yaml").write_text(yaml.safe_dump(plan))
    return environment(wheel=os.environ["FX_WHEEL_FOLDER"])


def prepare_masked(bits, adjust=lambda plan: None):
    """As `prepare`, for three sites whose uploads are masked."""
    names = ["site-a", "site-b", "site-c"]

    def mask(plan):
        settings = {"roster": new_roster(names).name, "key_file": "{site}.key", "bits": bits}
        plan["compression_pipeline"] = {
            "template": "fx_pipelines.MaskedPipeline",
            "settings": {**settings, "exact_init": True},
        }
        adjust(plan)

    env = prepare("federation", mask)
    Path("plan/cols.yaml").write_text(yaml.safe_dump({"collaborators": names}))
    Path("plan/data.yaml").write_text("".join(f"{site},data/{site}\n" for site in names))
    return env


def sites():
    return yaml.safe_load(Path("plan/cols.yaml").read_text())["collaborators"]


def certify(env):
    """Makes the certificates for mutual TLS with the host `localhost`."""
    commands = [
        "workspace certify",
        "aggregator generate-cert-request --fqdn localhost",
        "aggregator certify --fqdn localhost --silent",
    ]
    for site in sites():
        commands.append(f"collaborator generate-cert-request -n {site}")
        commands.append(f"collaborator certify -n {site} --silent")
    subprocess.run([sys.executable, "-c", CERTIFY, *commands], env=env, check=True)


class Parties(contextlib.ExitStack):
    """Starts each through the wheel's program, which hands over. Ends those that are left."""

    def __init__(self, env):
        super().__init__()
        self.env, self.processes, self.restarts = env, {}, 0

    def start(self, name, *options):
        role = ["aggregator", "start"] if name == "aggregator" else ["collaborator", "start", "-n"]
        self.run(name, ["fx-pipelines", *role, *([name] if "-n" in role else []), *options])

    def run(self, name, command):
        with open(f"{name}.log", "a") as output:
            process = subprocess.Popen(command, env=self.env, stdout=output, stderr=output)
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def start_all(self, *aggregator_options):
        self.start("aggregator", *aggregator_options)
        for site in sites():
            self.start(site)

    def wait(self, *names, restart=False):
        """The exit statuses of these parties, or of all.

        With `restart`, one that is killed starts again, and one that fails ends the wait.
        """
        names = names or list(self.processes)

        def have_ended():
            statuses = {name: self.processes[name].poll() for name in names}
            for name, status in statuses.items():
                if restart and status == -signal.SIGKILL:
                    self.run(name, self.processes[name].args)
                    self.restarts += 1
                    return False
            return None not in statuses.values() or (restart and any(statuses.values()))

        wait_until(have_ended)
        for name in self.processes:
            print(f"{name}.log ends with:\n{log(name)[-3000:]}", file=sys.stderr)
        return [self.processes[name].returncode for name in names]


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def log(name):
    return Path(f"{name}.log").read_text()


def federate(env, afresh=True):
    """Runs a federation to its end. Returns how many parties were killed and started again."""
    if afresh:
        subprocess.run(["fx-pipelines", "plan", "initialize"], env=env, check=True)
    with Parties(env) as parties:
        parties.start_all()
        statuses = parties.wait(restart=True)
    assert not any(statuses), statuses
    return parties.restarts


def traffic():
    return [json.loads(line) for line in Path("traffic.jsonl").read_text().splitlines()]


def later_traffic(way):
    """The bytes that each site sent "up", or got "down", in each round after the first."""
    sizes = Counter()
    for each in traffic():
        if each["round"] > 0 and each["way"] == way:
            sizes[each["site"], each["round"]] += each["size"]
    return list(sizes.values())
