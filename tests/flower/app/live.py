"""Both ends of the deployed app. support/flower_deployed.py gives the settings, as JSON in LIVE."""

import importlib
import json
import os
import time
from contextlib import nullcontext

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.serverapp import ServerApp, strategy

from fx_pipelines import flower

LIVE = json.loads(os.environ["LIVE"])
SPEC = LIVE["spec"]


def task():
    return importlib.import_module(LIVE["task"])


def note(**event):
    with open(LIVE["events"], "a") as file:
        file.write(json.dumps({"at": time.time(), **event}) + "\n")


def record(model):
    return ArrayRecord({name: Array(array) for name, array in model.items()})


def arrays(record):
    return {name: array.numpy() for name, array in record.items()}


def measure_context(message, context, call_next):
    reply = call_next(message, context)
    note(context=serde.context_to_proto(context).ByteSize())
    return reply


def node_spec(context):
    spec = SPEC.format(node=context.node_config["partition-id"])
    return f"{spec}+encrypted:key_file={context.node_config['key']}"


mods = [measure_context, flower.mod(node_spec, start=LIVE["start"])] if SPEC else []
client = ClientApp(mods=mods)
server = ServerApp()


@client.train()
def train(message, context):
    node, round = context.node_config["partition-id"], message.content["config"]["server-round"]
    is_due = LIVE["kill"] in ([node, round], ["link", round])
    while is_due and not os.path.exists(LIVE["events"] + ".killed"):
        note(waits=node)
        time.sleep(1)
    model = task().train(arrays(message.content["arrays"]), node, round)
    weight = task().WEIGHTS[node] if hasattr(task(), "WEIGHTS") else 1
    content = RecordDict({"arrays": record(model), "m": MetricRecord({"num-examples": weight})})
    return Message(content, reply_to=message)


def coded(grid):
    if not SPEC:
        return nullcontext(grid)
    spec = SPEC.partition(",key_file=")[0]  # The server has no key of the roster.
    return flower.Grid(grid, f"{spec}+encrypted:key_file={LIVE['key']}")


@server.main()
def main(grid, context):
    def end_of_round(round, model):
        note(round=round, score=task().score(arrays(model)))

    def count(replies, key):
        note(replies=len(replies))
        return MetricRecord()

    with coded(grid) as grid:
        strategy.FedAvg(
            fraction_evaluate=0, min_train_nodes=LIVE["nodes"], train_metrics_aggr_fn=count
        ).start(grid, record(task().initial()), LIVE["rounds"], evaluate_fn=end_of_round)
    note(over=True)
