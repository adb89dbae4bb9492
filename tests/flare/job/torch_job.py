"""FLARE's own recipe for PyTorch, with sites that return differences, and their training script."""

from pathlib import Path

import nvflare.client as flare
import torch


def _random(seed):
    return torch.randn(3000, 3000, generator=torch.Generator().manual_seed(seed)).bfloat16()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", _random(0))


def score(model):
    return float((model["weight"] - _random(1)).float().square().numpy().mean(dtype="float64"))


def recipe():
    from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
    from nvflare.recipe.utils import add_cross_site_evaluation

    made = FedAvgRecipe(
        name="live",
        model=Net(),
        min_clients=2,
        num_rounds=2,
        train_script=__file__,
        server_expected_format="pytorch",
        params_transfer_type="DIFF",
        aggregator_data_kind="WEIGHT_DIFF",
    )
    add_cross_site_evaluation(made)
    return made


if __name__ == "__main__":
    flare.init()
    trained = None
    while flare.is_running():
        given = flare.receive()
        if flare.is_submit_model():
            torch.save(trained, Path.home() / f"{flare.get_site_name()}.pt")
            flare.send(flare.FLModel(params=trained))
        elif flare.is_evaluate():
            flare.send(flare.FLModel(metrics={"loss": score(given.params)}))
        else:
            trained = {"weight": (given.params["weight"] + _random(1)) / 2}
            flare.send(flare.FLModel(params=trained))
