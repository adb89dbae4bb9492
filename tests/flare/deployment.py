"""A provisioned FLARE federation of a few sites, as processes that use TLS on loopback."""

import json
import os
import re
import sys
import time
from pathlib import Path

from support import ROOT, rig
from support.roster import new_roster

JOB = Path(__file__).resolve().with_name("job")
SITES, ADMIN = ("site-1", "site-2"), "admin@live.test"
THREE_SITES = (*SITES, "site-3")
FEWER_SITES = "is greater than the number of available clients"  # FedAvg calls that an error.


def _project(port, relay, sites):
    builders = "workspace.Workspace", "static_file.StaticFile", "cert.Cert", "signature.Signature"
    through_relay = {"host": "localhost", "port": relay.port}
    participants = [
        # The server binds to loopback only if its name is a loopback name.
        {"name": "localhost", "type": "server", "fed_learn_port": port},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": site, "type": "client", "connect_to": through_relay} for site in sites),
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


def wait_until(condition, seconds=180):
    deadline = time.time() + seconds
    while not condition():
        assert time.time() < deadline, f"see the logs in {Path.cwd()}"
        time.sleep(0.2)


def lines_that_mask(settings):
    here = Path.cwd()
    roster = new_roster(THREE_SITES)
    spec = f"masked:roster={roster},key_file={here}/{{SITE_NAME}}.key,{settings}"
    return f"from fx_pipelines import flare; flare.add(recipe, '{spec}', start='{here}/start.npz')"


def run(task, rounds, lines, *, sites=SITES, cross_site=False, seconds=240, meanwhile=None):
    """Runs a job here, with fx from the wheel. Returns the sites' relay, and peaks of memory.

    `meanwhile` is called once the job is on its way, with a function that kills a site,
    and starts it again when the job has given it up.
    """
    here, port = Path.cwd(), rig.free_port()
    relay, kits = rig.Relay(port), here / "kits/live/prod_00"
    Path("project.yml").write_text(json.dumps(_project(port, relay, sites)))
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

        def restart(site):
            processes.kill(site)
            wait_until(lambda: "deemed disconnected" in Path("localhost.log").read_text())
            _start(processes, kits / site, "client", f"uid={site}")

        def finish(name, *command, meanwhile=None):
            process = processes.start(name, [sys.executable, *command])
            if meanwhile:
                meanwhile(restart)
            status = process.wait(seconds)
            assert status == 0, f"see the logs in {here}:\n" + Path(f"{name}.log").read_text()

        finish("provision", "-m", "nvflare.cli", "provision", "-p", "project.yml", "-w", "kits")
        resources = (kits / "localhost/local/resources.json.default").read_text()
        resources = resources.replace("/tmp/nvflare", str(here / "store"))
        if meanwhile:
            resources = resources.replace('"heart_beat_timeout": 600', '"heart_beat_timeout": 25')
        (kits / "localhost/local/resources.json").write_text(resources)
        _start(processes, kits / "localhost", "server")
        rig.wait_for(port)
        for site in sites:
            _start(processes, kits / site, "client", f"uid={site}")
        ending = "cross-site" if cross_site else "none"
        arguments = kits / ADMIN, len(sites), rounds, ending, lines
        finish("submit", JOB / "submit.py", *arguments, meanwhile=meanwhile)
    for name in ("localhost", *sites):  # FLARE logs a component's failure, and goes on.
        errors = re.findall(".* - ERROR - .*, run=.*", Path(f"{name}.log").read_text())
        assert not [line for line in errors if not (meanwhile and FEWER_SITES in line)]
    return relay, processes.peaks
