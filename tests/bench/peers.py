"""Usage: peers.py PEER pack|save IN OUT. Prints the seconds that it took, imports left out."""

import os
import sys
import time
from pathlib import Path

from safetensors.numpy import load_file, save_file

# For each peer, the module that it needs.
NEEDS = {
    "protobuf": "google.protobuf",
    "openfl-none": "openfl",
    "openfl-eden-4": "openfl",
    "zipnn": "zipnn",
}


def protobuf():
    import numpy as np

    from support import proto

    def pack(source, target):
        proto.write(target, proto.plain_model(load_file(source)))

    def save(source, target):
        tensors = {
            t.name: np.frombuffer(t.data_bytes, "f4").reshape(t.transformer_metadata[0].int_list)
            for t in proto.read(source).tensors
        }
        save_file(tensors, target)

    return pack, save


def openfl(class_name, **settings):
    from openfl import pipelines
    from openfl.protocols import utils

    pipeline = getattr(pipelines, class_name)(**settings)

    def pack(source, target):
        utils.dump_proto(utils.construct_model_proto(load_file(source), 0, pipeline), target)

    def save(source, target):
        save_file(utils.deconstruct_model_proto(utils.load_proto(source), pipeline)[0], target)

    return pack, save


def zipnn():
    from zipnn import ZipNN

    coder = ZipNN(input_format="byte", bytearray_dtype="float32")

    def pack(source, target):
        content = Path(source).read_bytes()
        Path(target).write_bytes(
            coder.compress(content[8 + int.from_bytes(content[:8], "little") :])
        )

    def save(source, target):
        Path(target).write_bytes(coder.decompress(Path(source).read_bytes()))

    return pack, save


def main(peer, direction, source, target):
    pack, save = {
        "protobuf": protobuf,
        "openfl-none": lambda: openfl("NoCompressionPipeline"),
        "openfl-eden-4": lambda: openfl("EdenPipeline", n_bits=4),
        "zipnn": zipnn,
    }[peer]()
    start = time.perf_counter()
    (pack if direction == "pack" else save)(source, target)
    with open(target, "rb") as file:
        os.fsync(file.fileno())
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
