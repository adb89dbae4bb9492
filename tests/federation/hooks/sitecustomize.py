"""Makes OpenFL's own fx listen on loopback alone, sleep less, and log the tensors that travel.

Python runs this at its start, in every process that has this folder on PYTHONPATH.
A site kills itself when a file such as `kill-site-b` names the round and task that it is about to
do. For `kill-aggregator`, it is the task whose results are about to be taken.
"""

import importlib.util  # noqa: F401 (OpenFL 1.6 uses it, and leaves the import to others.)
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path


def die_if_due(party, round, task):
    order = Path(f"kill-{party}")
    if order.exists() and order.read_text() == f"{round} {task}":
        order.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def record(way, site, round, tensors):
    size = sum(tensor.ByteSize() for tensor in tensors)
    with open("traffic.jsonl", "a") as log:
        log.write(json.dumps({"way": way, "site": site, "round": round, "size": size}) + "\n")
    if Path("wire").is_dir():
        for i, tensor in enumerate(tensors):
            Path(f"wire/{way}-{site}-{time.monotonic_ns()}-{i}").write_bytes(tensor.data_bytes)


def watch(aggregator, names_site_last):
    take_results, give_tensor = aggregator.send_local_task_results, aggregator.get_aggregated_tensor

    def up(site, round, task, size, tensors):
        die_if_due("aggregator", round, task)
        record("up", site, round, tensors)
        take_results(site, round, task, size, tensors)

    def down(*args, **named):
        tensor = give_tensor(*args, **named)
        values = [*args, *named.values()]
        site, round = (values[-1], values[1]) if names_site_last else (values[0], values[2])
        if tensor.data_bytes:
            record("down", site, round, [tensor])
        return tensor

    aggregator.send_local_task_results, aggregator.get_aggregated_tensor = up, down


def hook_aggregator():
    from openfl.__version__ import __version__
    from openfl.federated import Plan

    get_server = Plan.get_server

    def on_loopback(plan, *args, **named):
        network = plan.config["network"]["settings"]
        assert network["agg_addr"] in ("127.0.0.1", "localhost")
        server = get_server(plan, *args, **named)
        server.host, server.uri = "127.0.0.1", f"127.0.0.1:{network['agg_port']}"  # REST, gRPC.
        sys.modules[type(server).__module__].sleep = lambda _: time.sleep(0.5)
        watch(server.aggregator, __version__.startswith("1.9"))
        return server

    Plan.get_server = on_loopback


def hook_collaborator():
    from openfl.component.collaborator import collaborator

    do_task = collaborator.Collaborator.do_task

    def mortal(self, task, round):
        die_if_due(self.collaborator_name, round, getattr(task, "name", task))
        return do_task(self, task, round)

    collaborator.Collaborator.do_task = mortal
    collaborator.sleep = lambda _: time.sleep(0.2)


try:
    if sys.argv[1:3] == ["aggregator", "start"]:
        hook_aggregator()
    elif sys.argv[1:3] == ["collaborator", "start"]:
        hook_collaborator()
except Exception:  # Python would go on, and the server would listen on every interface.
    traceback.print_exc()
    os._exit(1)
