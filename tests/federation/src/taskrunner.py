"""A perceptron with momentum in plain NumPy, which has the tasks of OpenFL's PyTorchTaskRunner.

A site saves each shared model that it scores in `held-SITE.npz`. If there is a file `fail-SITE`, its
training raises an error, and while there is a file `slow-SITE` it does not end.
"""

import time
from pathlib import Path

import numpy as np
from openfl import federated
from openfl.utilities import TensorKey

from .numpy_network import SHAPES, first_model, forward, gradients


class TaskRunner(federated.TaskRunner):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.model = first_model()
        self.moments = {f"{name}.moment": np.zeros(shape, "f4") for name, shape in SHAPES.items()}
        self.has_trained = False

    def initialize_tensorkeys_for_functions(self, with_opt_vars=False):
        pass

    def get_tensor_dict(self, with_opt_vars=False):
        return {**self.model, **(self.moments if with_opt_vars else {})}

    def get_required_tensorkeys_for_function(self, function, apply=None, **_):
        if apply == "local":
            return [TensorKey(name, "LOCAL", 0, False, ("trained",)) for name in self.model]
        shares = self.opt_treatment == "CONTINUE_GLOBAL" and self.has_trained and not apply
        names = self.get_tensor_dict(shares)
        return [TensorKey(name, "GLOBAL", 0, False, ("model",)) for name in names]

    def validate_task(self, col_name, round_num, input_tensor_dict, apply, **_):
        if apply == "global":
            np.savez(f"held-{col_name}.npz", **input_tensor_dict)
        images, labels = self.data_loader.valid
        score = (forward(input_tensor_dict, images)[1].argmax(1) == labels).mean()
        tags = ("metric", "validate_agg" if apply == "global" else "validate_local")
        return {TensorKey("accuracy", col_name, round_num, True, tags): np.array(score)}, {}

    def train_task(self, col_name, round_num, input_tensor_dict, **_):
        if Path(f"fail-{col_name}").exists():
            raise FileNotFoundError("scans/jane-doe.nii")
        while Path(f"slow-{col_name}").exists():
            time.sleep(0.1)
        for name, array in input_tensor_dict.items():
            (self.model if name in self.model else self.moments)[name] = array.astype("f4")
        (images, labels), size = self.data_loader.train, self.data_loader.batch_size
        for i in range(0, len(labels), size):
            batch = images[i : i + size], labels[i : i + size]
            for name, gradient in gradients(self.model, *batch).items():
                moment = 0.9 * self.moments[f"{name}.moment"] + gradient
                self.moments[f"{name}.moment"] = moment
                self.model[name] = self.model[name] - 0.02 * moment
        self.has_trained = True
        trained = self.get_tensor_dict(self.opt_treatment == "CONTINUE_GLOBAL").items()
        return {TensorKey(n, col_name, round_num, False, ("trained",)): a for n, a in trained}, {}
