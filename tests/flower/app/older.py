"""The same federation, written with NumPyClient and a workflow."""

import live
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import ServerApp

task = live.task()
NAMES = list(task.initial())


class Client(NumPyClient):
    def __init__(self, context):
        self.node = context.node_config["partition-id"]

    def fit(self, parameters, config):
        return list(task.train(dict(zip(NAMES, parameters)), self.node, 0).values()), 1, {}


client = ClientApp(lambda context: Client(context).to_client(), mods=live.mods)
server = ServerApp()


@server.main()
def main(grid, context):
    def end_of_round(round, parameters, config):
        live.note(round=round, score=task.score(dict(zip(NAMES, parameters))))

    first = ndarrays_to_parameters(list(task.initial().values()))
    strategy = FedAvg(fraction_evaluate=0, initial_parameters=first, evaluate_fn=end_of_round)
    context = LegacyContext(context, ServerConfig(live.LIVE["rounds"]), strategy)
    with live.coded(grid) as grid:
        DefaultWorkflow()(grid, context)
