"""Every format in and out, and the options that change a model on the way."""

import json
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    dtype_named,
    every_dtype,
    flip_the_middle_bit,
    fx,
    gaussian,
    load,
    pack,
    read_safetensors,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)

EXTENSIONS = ["pbuf", "pt", "safetensors", "npz", "h5"]
TREES = b'{"learner": {"note": "a \\" and a }", "base": NaN, "trees": [[1], [2]]}}\n'


def layered_model():
    return {
        "z/kernel:0": gaussian(CHUNK + 3, 2),
        "z/bias:0": gaussian(2),
        "größe/scalar": gaussian(),
        "a/none": gaussian(0, 3),
    }


def save(tensors, to, *options):
    return fx(
        "model",
        "save",
        "-i",
        write_safetensors("in.safetensors", tensors),
        "-o",
        to,
        "--force",
        *options,
    )


@pytest.mark.parametrize("second", EXTENSIONS)
@pytest.mark.parametrize("first", EXTENSIONS)
def test_any_format_to_any_other_recognised_by_content(first, second):
    save(layered_model(), f"a.{first}")
    Path(f"a.{first}").rename("misnamed.json")
    fx("model", "save", "-i", "misnamed.json", "-o", f"b.{second}")
    assert_identical(load(f"b.{second}"), layered_model())
    assert list(load(f"b.{second}")) == list(layered_model())


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_cut_file_is_refused(extension):
    save(layered_model(), f"a.{extension}")
    whole = Path(f"a.{extension}").read_bytes()
    for size in (9, 60, 2000, len(whole) // 2, len(whole) - 1):
        Path("cut").write_bytes(whole[:size])
        refused("model", "save", "-i", "cut", "-o", "x.pt", saying="'cut'")


@pytest.mark.parametrize("extension", ["pt", "npz"])
def test_a_flipped_bit_in_a_zip_is_found(extension):
    save(layered_model(), f"a.{extension}")
    flip_the_middle_bit(f"a.{extension}")
    refused("model", "save", "-i", f"a.{extension}", "-o", "x.pt", saying=["z/kernel:0", "CRC"])


def test_a_damaged_h5_never_crashes():
    save({"b/kernel": gaussian(3), "a/bias": gaussian(2)}, "a.h5")
    whole, rng = Path("a.h5").read_bytes(), random.Random(0)
    places = [i for i in range(8, len(whole) - 4) if any(whole[i - 4 : i + 4])]
    statuses = set()
    for _ in range(40):
        content = bytearray(whole)
        content[rng.choice(places)] ^= 1 << rng.randrange(8)
        Path("bad.h5").write_bytes(content)
        statuses.add(
            fx(
                "model", "inspect", "bad.h5", status=None, env={"LSAN_OPTIONS": "detect_leaks=0"}
            ).returncode
        )
    assert statuses == {0, 1}


def test_a_long_list_of_layers():
    tensors = {f"layer_with_a_long_name_{i}/kernel": gaussian(1, seed=i) for i in range(2500)}
    save(tensors, "a.h5")
    assert list(load("a.h5")) == list(tensors)


def numpy_model():
    return {
        name: array.view(array.dtype.str)
        for name, array in every_dtype().items()
        if "F8" not in name and name != "BF16"
    }


def test_numpy_reads_what_fx_writes():
    save({**numpy_model(), **layered_model()}, "out.npz")
    assert zipfile.ZipFile("out.npz").testzip() is None
    assert_identical(dict(np.load("out.npz")), {**numpy_model(), **layered_model()})


def test_more_members_than_plain_zip_can_count():
    tensors = dict.fromkeys(map(str, range(70000)), np.int8(7).reshape(()))
    save(tensors, "out.npz")
    assert np.load("out.npz").files == list(tensors)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "lay_out",
    [
        np.array,
        lambda a: np.array(a, order="F"),
        lambda a: a.astype(a.dtype.newbyteorder(">"), order="F"),
    ],
)
def test_fx_reads_what_numpy_writes(write, lay_out):
    tensors = {**numpy_model(), **layered_model(), "cube": gaussian(70, 50, 41)}
    write("in.npz", **{name: lay_out(array) for name, array in tensors.items()})
    assert list(load("in.npz")) == list(tensors)
    assert_identical(load("in.npz"), tensors)


def test_what_numpy_and_fx_do_not_share():
    np.savez("objects.npz", a=np.array([{}]))
    refused("model", "save", "-i", "objects.npz", saying="object array")
    np.savez("records.npz", a=np.zeros(1, "f4,f4"))
    refused("model", "save", "-i", "records.npz", saying="not a plain number")
    source = write_safetensors(
        "in.safetensors", {"w": np.uint16([0x3FC0]).view(dtype_named("BF16"))}
    )
    refused("model", "save", "-i", source, "-o", "x.npz", saying="--dtype")
    fx("model", "save", "-i", source, "-o", "x.npz", "--dtype", "float32")
    assert np.load("x.npz")["w"].tolist() == [1.5]


def test_positional_names_and_back():
    tensors = {f"t{i}": gaussian(i + 1) for i in range(12)}
    save(tensors, "flower.npz", "--positional")
    assert np.load("flower.npz").files == [f"arr_{i}" for i in range(12)]
    assert_identical(load("flower.npz", "--like", "in.safetensors"), tensors)


def test_like_restores_dtypes_and_order_and_checks_the_rest():
    reference = {
        "steps": np.int64([3, 4]),
        "mask": np.array([True, False]),
        "w": gaussian(5).astype("f2"),
    }
    path = pack(dict(reversed(reference.items())), "none")
    got = load(path, "--like", write_safetensors("ref", reference))
    assert list(got) == list(reference)
    assert_identical(got, reference)
    assert list(load(path, "--like", "ref", "--exclude", "mask")) == ["steps", "w"]
    for other, words in [
        ({**reference, "more": gaussian(1)}, "lacks the tensor 'more'"),
        ({"w": reference["w"]}, "has the tensor 'mask'"),
        ({**reference, "w": gaussian(5, 1)}, "[5] in 'packed.pbuf', and [5, 1]"),
        ({**reference, "steps": reference["mask"]}, "bool cannot hold"),
    ]:
        refused(
            "model", "save", "-i", path, "--like", write_safetensors("ref", other), saying=words
        )


def test_dtype_rounds_once_as_numpy_does_and_reports_changes():
    rng = np.random.default_rng(0)
    values = np.r_[
        rng.standard_normal(9999) * 10.0 ** rng.integers(-9, 5, 9999),
        1 + 2**-11 + 2**-40,
        65519,
        -0.0,
    ]
    tensors = {
        "f8": values,
        "f4": values.astype("f4"),
        "exact": np.float32([0.5]),
        "i": np.int32([70000]),
    }
    result = save(tensors, "out.safetensors", "--dtype", "fp16")
    want = {name: a if name == "i" else a.astype("f2") for name, a in tensors.items()}
    assert_identical(read_safetensors("out.safetensors"), want)
    assert [line.split("'")[1] for line in result.stderr.splitlines()] == ["f8", "f4"]
    refused("model", "save", "-i", "in.safetensors", "--dtype", "int8", saying="--dtype", status=2)


def test_globs_and_prefixes():
    source = write_safetensors(
        "in.safetensors", {f"module.{name}": array for name, array in small_model().items()}
    )
    options = (
        "--strip-prefix",
        "module.",
        "--add-prefix",
        "net.",
        "--include",
        "fc.*",
        "--include",
        "*conv*",
        "--exclude",
        "*.bias",
    )
    assert list(load(source, *options)) == ["net.conv.weight", "net.fc.weight"]
    refused("model", "save", "-i", source, "--include", "fc", saying="no tensor")
    clash = write_safetensors("clash", {"module.a": gaussian(1), "a": gaussian(1)})
    refused(
        "model",
        "save",
        "-i",
        clash,
        "--strip-prefix",
        "module.",
        saying="two tensors are named 'a'",
    )


def test_a_tensor_that_the_index_of_shards_omits():
    write_safetensors("1.safetensors", {"a": np.ones(2), "b": np.ones(2)})
    Path("m.index.json").write_text(json.dumps({"weight_map": {"a": "1.safetensors"}}))
    save = ("model", "save", "-i", "m.index.json", "-o", "out.npz")
    refused(*save, saying="cannot read 'm.index.json': 'b' would be lost")
    fx(*save, "--exclude", "b")
    assert list(np.load("out.npz")) == ["a"]


@pytest.mark.parametrize("odd", [np.array([None]), np.array(["text"]), np.zeros(2, "f4,i4")])
def test_an_array_that_is_not_of_numbers_can_be_excluded(odd):
    np.savez("in.npz", a=np.ones(2), odd=odd)
    save = ("model", "save", "-i", "in.npz", "-o", "out.npz")
    refused(*save, saying="'odd' would be lost")
    fx(*save, "--exclude", "odd")
    assert list(np.load("out.npz")) == ["a"]


def test_shards():
    names = list(small_model())
    Path("hub").mkdir()
    places = dict(zip(names, ["1.safetensors", "2.safetensors", "1.safetensors"]))
    for shard in set(places.values()):
        write_safetensors(
            f"hub/{shard}", {n: small_model()[n] for n in names if places[n] == shard}
        )
    index = Path("hub/model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": places}))
    assert_identical(load(index), small_model())
    for shard, words in [
        ("3.safetensors", "hub/3.safetensors"),
        ("../x", "outside"),
        ("2.safetensors", "not in its shard"),
    ]:
        index.write_text(json.dumps({"weight_map": {**places, names[0]: shard}}))
        refused("model", "save", "-i", index, saying=words)


def test_the_round_survives_safetensors():
    load(pack(small_model(), "none", "--round", 41))
    assert "round 41" in fx("model", "pack", "-i", "loaded.safetensors", "-o", "again.pbuf").stdout


def entry(start, end, dtype="F32", shape=(1,)):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [start, end]})


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (f'{{"a":{entry(0, 4)},"a":{entry(4, 8)}}}', "two tensors are named"),
        (f'{{"a":{entry(4, 8)}}}', "gap"),
        (f'{{"a":{entry(0, 4)},"b":{entry(0, 4)}}}', "overlap"),
        (f'{{"a":{entry(0, 4)}}}', "4 stray bytes"),
        (f'{{"a":{entry(0, 8)}}}', "do not span"),
        (f'{{"a":{entry(0, 8, "F3", [16])}}}', "'F3' is not supported"),
        (f'{{"a":{entry(0, 8, shape=[2**62, 2**62])}}}', "limit"),
        (f'{{"a":{entry(0, 8, shape=[-2])}}}', "other than a size"),
    ],
)
def test_a_bad_safetensors_header(header, words):
    Path("bad").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(8))
    refused("model", "save", "-i", "bad", saying=words)


def test_a_tensor_of_two_gibibytes_is_refused_for_a_proto():
    header = f'{{"huge":{entry(0, 2**31, shape=[2**29])}}}'.encode()
    with open("sparse", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + 2**31)
    assert (
        "'huge': it is 2 GiB or more"
        in fx("model", "pack", "-i", "sparse", "-o", "x.pbuf", status=1).stderr
    )
    assert not Path("x.pbuf").exists()


def test_xgboost_text():
    Path("in.json").write_bytes(TREES)
    fx("model", "pack", "-i", "in.json", "-o", "trees.pbuf", "--pipeline", "zstd")
    fx("model", "save", "-i", "trees.pbuf")
    assert Path("output_model").read_bytes() == TREES
    for spec in ("kc", "quantize", "random-shift"):
        refused(
            "model", "pack", "-i", "in.json", "-o", "x.pbuf", "--pipeline", spec, saying="lossy"
        )
    Path("cut.json").write_bytes(TREES[:-3])
    refused("model", "pack", "-i", "cut.json", "-o", "x.pbuf", saying="cut short")
    for values, words in [([123, 1.5], "not a byte"), ([], "no trees")]:
        refused(
            "model",
            "save",
            "-i",
            pack({"local_tree": np.float32(values)}, "none"),
            "-o",
            "x.json",
            saying=words,
        )


def test_output_model_takes_the_frameworks_format():
    assert "output_model (pytorch" in save(small_model(), "output_model").stdout
    assert "output_model.h5 (keras" in save(layered_model(), "output_model").stdout
    assert "output_model (npz" in save({"arr_0": gaussian(1)}, "output_model").stdout
    assert "out.pt (npz" in save(small_model(), "out.pt", "--format", "npz").stdout
    write_plan("{template: none}\ntask_runner: {template: src.runner.PyTorchNet}")
    assert "output_model (pytorch" in save(layered_model(), "output_model").stdout
    for name in ("x.keras", "x.weights.h5"):
        refused(
            "model", "save", "-i", "in.safetensors", "-o", name, saying="architecture", status=2
        )
    refused(
        "model",
        "save",
        "-i",
        write_safetensors("t", small_model()),
        "-o",
        "x.h5",
        saying="layer/weight",
    )


def test_a_name_that_was_damaged_in_a_zip_directory():
    np.savez("model.npz", first=np.ones(3), second=np.ones(3))
    before, _, after = Path("model.npz").read_bytes().rpartition(b"second")
    Path("model.npz").write_bytes(before + b"secone" + after)
    refused("model", "verify", "model.npz", saying="'second.npy' has another name")
