"""Codes an update with NNCodec, the ISO standard's codec, at the error that fx had.

`nnc.py BASE SITE SNR...` prints as JSON, for each SNR, the bytes and the CPU seconds to encode. NNCodec
has a step and no target, so the steps are searched, and the two that enclose the SNR interpolated.
It runs with and without its trellis, and the smaller counts.
It needs NumPy 1, and so a Python of its own: `pip install --no-deps nncodec 'numpy<2' safetensors`.
"""

import functools
import json
import math
import sys
import time
from unittest import mock

import numpy as np
from safetensors.numpy import load_file

QPS_AN_OCTAVE = 4


def main(base, site, *snrs):
    # Arrays need none of its adapters, which import torchvision and OpenCV.
    with mock.patch.dict(sys.modules, {"nncodec.framework": mock.Mock()}):
        from nncodec import nnc

    old = load_file(base)
    update = {name: values - old[name] for name, values in load_file(site).items()}
    # The SNR leaves out batch norm's statistics. fx pays for them, and NNCodec is spared them.
    update = {name: values for name, values in update.items() if "running_" not in name}
    energy = sum(np.square(values).sum(dtype="f8") for values in update.values())

    @functools.cache
    def coded(trellis, qp):
        settings = {"qp": qp, "nonweight_qp": qp, "use_dq": trellis, "row_skipping": True}
        start = time.process_time()
        stream = nnc.compress(dict(update), None, return_bitstream=True, **settings)
        seconds, size, decoded = time.process_time() - start, len(stream), nnc.decompress(stream)
        error = sum(np.square(x - decoded[name]).sum(dtype="f8") for name, x in update.items())
        return 10 * math.log10(energy / error), size, seconds

    def at(snr, trellis):
        deviation = math.sqrt(energy / sum(values.size for values in update.values()))
        qp = round(
            QPS_AN_OCTAVE * math.log2((1.5 if trellis else 3) * deviation * 10 ** (-snr / 20))
        )
        while coded(trellis, qp)[0] < snr:
            qp -= 1
        while coded(trellis, qp + 1)[0] >= snr:
            qp += 1
        errors, sizes, seconds = zip(coded(trellis, qp + 1), coded(trellis, qp), strict=True)
        return np.interp(snr, errors, sizes), np.interp(snr, errors, seconds)

    print(json.dumps([min(at(float(snr), True), at(float(snr), False)) for snr in snrs]))


if __name__ == "__main__":
    main(*sys.argv[1:])
