"""XGBoost's model through a proto, and back into the real XGBoost."""

import numpy as np
import xgboost

from support import fx, gaussian, proto


def test_a_booster_predicts_the_same_after_the_trip():
    data = xgboost.DMatrix(gaussian(200, 4), label=gaussian(200, 4)[:, 0] > 0)
    booster = xgboost.train({"objective": "binary:logistic"}, data, 5)
    booster.save_model("in.json")
    fx("model", "pack", "-i", "in.json", "-o", "mid.pbuf", "--pipeline", "none")
    (tensor,) = proto.read("mid.pbuf").tensors
    assert tensor.name == "local_tree"
    assert np.frombuffer(tensor.data_bytes, "f4").astype("u1").tobytes() == booster.save_raw("json")

    loaded = {"xgboost": xgboost}
    exec(fx("model", "save", "-i", "mid.pbuf").stdout.splitlines()[-1].strip(), loaded)
    np.testing.assert_array_equal(loaded["booster"].predict(data), booster.predict(data))
