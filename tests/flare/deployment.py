"""A provisioned FLARE federation of two sites, as processes that use TLS on loopback."""

import json
import os
import re
import sys
from pathlib import Path

from support import ROOT, rig

JOB = Path(__file__).resolve().with_name("job")
SITES, ADMIN = ("site-1", "site-2"), "admin@live.test"


def _project(port, relay):
    builders = "workspace.Workspace", "static_file.StaticFile", "cert.Cert", "signature.Signature"
    through_relay = {"host": "localhost", "port": relay.port}
    participants = [
        # The server binds to loopback only if its name is a loopback name.
        {"name": "localhost", "type": "server", "fed_learn_port": port},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": site, "type": "client", "connect_to": through_relay} for site in SITES),
    ]
    return {
        "api_version": 3,
        "name": "live",
        "description": "fx on loopback",
        "participants": [{**participant, "org": "live"} for participant in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{name}Builder"} for name in builders],
    }


def _start(processes, kit, role, *settings):
    # With no port given, FLARE looks for one by binding to every interface.
    inside = {"scheme": "tcp", "resources": {"host": rig.HOST, "port": rig.free_port()}}
    (kit / "local/comm_config.json").write_text(json.dumps({"internal": inside}))
    command = [sys.executable, "-u", "-m", f"nvflare.private.fed.app.{role}.{role}_train"]
    command += ["-m", kit, "-s", f"fed_{role}.json", "--set", "secure_train=true", "org=live"]
    processes.start(kit.name, [*command, "config_folder=config", *settings])


def run(task, rounds, lines, *, cross_site=False, seconds=240):
    """Runs a job here, with fx from the wheel. Returns the sites' relay, and peaks of memory."""
    here, port = Path.cwd(), rig.free_port()
    relay, kits = rig.Relay(port), here / "kits/live/prod_00"
    Path("project.yml").write_text(json.dumps(_project(port, relay)))
    folders = os.environ["FX_WHEEL_FOLDER"], JOB, ROOT / "tests"
    environment = {
        **{name: value for name, value in os.environ.items() if name != "FX_LIBRARY"},
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HF_HUB_OFFLINE": "1",
        "HOME": str(here),
        "NVFLARE_DATUM_DIR": str(here / "datums"),
        "OMP_NUM_THREADS": "1",
        "TASK": task,
    }
    with rig.Processes(here, environment, ["runner_process", "worker_process"]) as processes:

        def finish(name, *command):
            status = processes.start(name, [sys.executable, *command]).wait(seconds)
            assert status == 0, f"see the logs in {here}:\n" + Path(f"{name}.log").read_text()

        finish("provision", "-m", "nvflare.cli", "provision", "-p", "project.yml", "-w", "kits")
        resources = (kits / "localhost/local/resources.json.default").read_text()
        resources = resources.replace("/tmp/nvflare", str(here / "store"))
        (kits / "localhost/local/resources.json").write_text(resources)
        _start(processes, kits / "localhost", "server")
        rig.wait_for(port)
        for site in SITES:
            _start(processes, kits / site, "client", f"uid={site}")
        ending = "cross-site" if cross_site else "none"
        finish("submit", JOB / "submit.py", kits / ADMIN, rounds, ending, lines)
    for name in ("localhost", *SITES):  # FLARE logs a component's failure, and goes on.
        assert not re.findall(".* - ERROR - .*, run=.*", Path(f"{name}.log").read_text())
    return relay, processes.peaks
