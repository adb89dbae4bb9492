"""What a restart of the SuperLink costs in bytes, and what fx costs in memory."""

from pathlib import Path

import numpy as np
from flower.app import bowl

from support.flower_deployed import KINDS, Run

SPEC = "quantize:bits=0.25"


def save_start():
    """Returns its path and its size."""
    first = bowl.initial()
    np.savez("start.npz", **first)
    return Path("start.npz").resolve(), sum(array.nbytes for array in first.values())


def test_a_restarted_superlink_sends_no_whole_model():
    start, size = save_start()
    run = Run(SPEC, 3, start=start, kill=("link", 2))
    print(run.sent("down"), size)
    assert run.noted("replies") == [2, 2, 2]
    assert run.sent("down") < size / 4


def test_the_memory_that_fx_adds(monkeypatch):
    monkeypatch.setenv("BOWL_LAYERS", "80")
    start, size = save_start()
    peaks = []
    for spec in None, SPEC:
        monkeypatch.chdir(start.parent)
        Path(str(len(peaks))).mkdir()
        monkeypatch.chdir(str(len(peaks)))
        run = Run(spec, 2, start=start)
        assert run.noted("replies") == [2, 2]
        peaks.append(run.peaks)
    node, server = ((peaks[1][kind] - peaks[0][kind]) * 2**20 / size for kind in KINDS)
    print(size, peaks, node, server)
    assert node < 1 and server < 1.5
