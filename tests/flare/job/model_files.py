"""The server starts from start.npz, and leaves each round in final.npz."""

from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.abstract.model_locator import ModelLocator
from nvflare.app_common.abstract.model_persistor import ModelPersistor


class Persistor(ModelPersistor):
    def load_model(self, fl_ctx):
        return make_model_learnable(dict(np.load(Path.home() / "start.npz")), {})

    def save_model(self, model, fl_ctx):
        np.savez(Path.home() / "final.npz", **model["weights"])


class Locator(ModelLocator):
    def get_model_names(self, fl_ctx):
        return ["final"]

    def locate_model(self, model_name, fl_ctx):
        return DXO("WEIGHTS", dict(np.load(Path.home() / "final.npz")))
