"""A site's training script, in FLARE's Client API. It knows nothing of fx."""

import importlib
import os

import numpy as np
import nvflare.client as flare

task = importlib.import_module(os.environ["TASK"])
flare.init()
site = flare.get_site_name()
trained = None
while flare.is_running():
    given = flare.receive()
    if flare.is_submit_model():
        np.savez(f"{os.environ['HOME']}/{site}.npz", **trained)
        flare.send(flare.FLModel(params=trained))
    elif flare.is_evaluate():
        flare.send(flare.FLModel(metrics={"loss": task.score(given.params)}))
    else:
        metrics = {"accuracy": float(given.current_round)}  # By which FLARE picks the best model.
        node = int(site[-1]) - 1
        trained = task.train(given.params, node, given.current_round + 1)
        meta = {"NUM_STEPS_CURRENT_ROUND": task.SIZES[node]} if hasattr(task, "SIZES") else {}
        flare.send(flare.FLModel(params=trained, metrics=metrics, meta=meta))
