"""Passes a synthetic model through a Hub and a Site, and fails if they take too much memory.

usage: large_model.py [MILLIONS]

The model has that many float32 weights, by default 1000. Its layers share one array, so all of the
peak is fx's. The state takes up to six times the model's size in the folder for temporary files.
"""

import resource
import sys
import tempfile

import numpy as np

from fx_pipelines.federation import Hub, Parcel, Record, Site

SPEC, SIDE = "quantize:bits=0.25", 1000


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main(layers):
    random = np.random.default_rng(0)
    first, step = (random.normal(0, scale, (SIDE, SIDE)).astype("f4") for scale in (0.02, 0.001))

    def model(steps):
        return dict.fromkeys((f"layer{i}" for i in range(layers)), first + steps * step)

    size, before = layers * first.nbytes, peak()
    with tempfile.TemporaryDirectory() as state:
        hub = Hub(SPEC, rebase=True, state=state)
        site = Site(SPEC, "a", state=state, start=model(0))
        hub.hear("a", site.hello())
        for round in range(2):
            down = hub.pack("a", Parcel(round, {"model": Record(model(round))}), "train")
            site.unpack(down, "train")
            up = site.pack(Parcel(round, {"model": Record(model(round + 1))}), "train")
            trained = hub.unpack("a", up, "train").records["model"].arrays
            assert all(np.std(array - first) < 3 * np.std(step) for array in trained.values())
            assert max(sum(map(len, envelope)) for envelope in (down, up)) < size / 100
            print(hub.end_round(), flush=True)
    added = (peak() - before) / size
    print(f"Both ends together added {added:.3f} of the model's {size >> 20} MiB.")
    assert added < 1


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
