"""OpenFL's own fx, but its server listens on loopback alone, and counts the tensors' bytes."""

import atexit
import json
from pathlib import Path

from openfl.component import Aggregator
from openfl.interface.cli import entry
from openfl.transport import AggregatorGRPCServer

traffic = {"up": [], "down": []}
create_server = AggregatorGRPCServer.__init__
take_results = Aggregator.send_local_task_results
give_tensor = Aggregator.get_aggregated_tensor


def on_loopback(self, aggregator, agg_port, *args, **options):
    create_server(self, aggregator, agg_port, *args, **options)
    self.uri = f"127.0.0.1:{agg_port}"
    totals = Path("traffic.json")
    atexit.register(lambda: totals.write_text(json.dumps({k: sum(v) for k, v in traffic.items()})))


def counting_up(self, *args):
    traffic["up"] += [tensor.ByteSize() for tensor in args[-1]]
    return take_results(self, *args)


def counting_down(self, *args):
    tensor = give_tensor(self, *args)
    traffic["down"].append(tensor.ByteSize())
    return tensor


AggregatorGRPCServer.__init__ = on_loopback
Aggregator.send_local_task_results = counting_up
Aggregator.get_aggregated_tensor = counting_down
entry()
