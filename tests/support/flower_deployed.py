"""A SuperLink and its SuperNodes on loopback, with the module from the wheel."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from support import ROOT, new_key, rig
from support.roster import new_roster

KINDS = ["flwr-clientapp", "flwr-serverapp"]
SECONDS = 1800  # After which a run is taken to hang.


def masked(nodes, settings):
    """A SPEC in which the app puts each node's number."""
    return f"masked:roster={new_roster(range(nodes))},{settings},key_file={Path.cwd()}/{{node}}.key"


class Run:
    """Runs tests/flower/app to its end, in the current folder.

    `spec` is None for plain Flower. `kill` is what is killed and started again, which is a node's
    number or "link", and the round in which.
    """

    def __init__(self, spec, rounds, *, app="live", task="bowl", start=None, kill=None, nodes=2):
        self.folder = Path.cwd()
        self._events, self._key = self.folder / "events", self.folder / new_key()
        shutil.copytree(ROOT / "tests/flower/app", "app", dirs_exist_ok=True)
        shutil.copy(ROOT / "tests/support/finetune.py", "app")
        shutil.copy(ROOT / "tests/interop/training.py", "app")
        project = Path("app/pyproject.toml")
        project.write_text(project.read_text().replace('"live:', f'"{app}:'))
        settings = {"spec": spec, "rounds": rounds, "task": task, "kill": kill, "key": self._key}
        settings |= {"events": self._events, "start": start and self.folder / start, "nodes": nodes}
        with rig.Processes(self.folder, self._environment(settings), KINDS) as self._processes:
            self._federate(nodes, kill)
        self.peaks = self._processes.peaks
        for log in sorted(self.folder.glob("*.log")):
            print(f"{log.name} ends with:\n{log.read_text()[-3000:]}", file=sys.stderr)

    def _environment(self, settings):
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("FX")},
            "PATH": f"{sys.prefix}/bin:{os.defpath}",  # Flower starts its programs by name.
            "PYTHONPATH": os.environ["FX_WHEEL_FOLDER"],
            "LIVE": json.dumps(settings, default=str),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "FLWR_HOME": str(self.folder / "home"),
            "HF_HUB_OFFLINE": "1",
            "no_proxy": rig.HOST,
            "OMP_NUM_THREADS": "1",
        }

    def _start_node(self, number):
        command = ["flower-supernode", "--insecure", "--superlink", f"{rig.HOST}:{self.relay.port}"]
        command += ["--host", rig.HOST, "--port", rig.free_port()]
        command += ["--node-config", f'partition-id={number} key="{self._key}"']
        self._processes.start(f"node{number}", command, FLWR_HOME=f"{self.folder}/home{number}")

    def _federate(self, nodes, kill):
        port = rig.free_port()
        Path("home").mkdir()
        Path("home/config.toml").write_text(
            '[superlink]\ndefault = "live"\n'
            f'[superlink.live]\naddress = "{rig.HOST}:{port}"\ninsecure = true\n'
        )
        link = ["flower-superlink", "--insecure", "--host", rig.HOST, "--port", port]
        is_apart = kill and kill[0] == "link"  # Or else the ServerApp would end with it.
        link += ["--database", "link.db", "--isolation", "process"] if is_apart else []
        self._processes.start("link", link)
        rig.wait_for(port)
        if is_apart:
            command = ["flower-superexec", "--insecure", "--runtime-api-address"]
            self._processes.start("exec", [*command, f"{rig.HOST}:{port}"])
        self.relay = rig.Relay(port)
        for number in range(nodes):
            self._start_node(number)
        run = self._processes.start("run", ["flwr", "run", "app", "live", "--stream"])
        deadline = time.monotonic() + SECONDS
        while not self.noted("over") if is_apart else run.poll() is None:
            assert time.monotonic() < deadline
            if kill and self.noted("waits"):
                if is_apart:
                    self._processes.kill("link")
                    self._processes.start("link", link)
                else:
                    self._processes.kill(f"node{kill[0]}")
                    self._start_node(kill[0])
                Path(f"{self._events}.killed").touch()
                kill = None
            time.sleep(0.2)

    def noted(self, key):
        return [event[key] for event in rig.events(self._events) if key in event]

    def sent(self, way):
        """The bytes on the wire in the whole run, with the app's bundle and Flower's polling."""
        return self.relay.between(0, time.time(), way)

    def states(self):
        return list(self.folder.glob("home*/fx_pipelines/*"))
