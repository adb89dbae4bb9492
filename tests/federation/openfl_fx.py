"""OpenFL's own fx, but its server listens on loopback alone, sleeps less, and logs the tensors.

A party kills itself when a file such as `kill-site-b` names the round and task whose results are
about to be sent or, for `kill-aggregator`, taken.
"""

import json
import os
import signal
import time
from pathlib import Path

from openfl.component.collaborator import collaborator
from openfl.interface.cli import entry
from openfl.transport import AggregatorGRPCClient, AggregatorGRPCServer
from openfl.transport.grpc import aggregator_server

create_server = AggregatorGRPCServer.__init__
send_results = AggregatorGRPCClient.send_local_task_results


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


def on_loopback(self, aggregator, agg_port, *args, **options):
    create_server(self, aggregator, agg_port, *args, **options)
    self.uri = f"127.0.0.1:{agg_port}"
    take_results, give_tensor = aggregator.send_local_task_results, aggregator.get_aggregated_tensor

    def up(site, round, task, size, tensors):
        die_if_due("aggregator", round, task)
        record("up", site, round, tensors)
        take_results(site, round, task, size, tensors)

    def down(site, name, round, *rest):
        tensor = give_tensor(site, name, round, *rest)
        record("down", site, round, [tensor])
        return tensor

    aggregator.send_local_task_results, aggregator.get_aggregated_tensor = up, down


def mortal_send(self, site, round, task, *rest):
    die_if_due(site, round, task)
    send_results(self, site, round, task, *rest)


AggregatorGRPCServer.__init__ = on_loopback
AggregatorGRPCClient.send_local_task_results = mortal_send
collaborator.sleep = lambda _: time.sleep(0.2)
aggregator_server.sleep = lambda _: time.sleep(1)
entry()
