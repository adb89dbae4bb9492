"""Only quantities are averaged, and only where they mean the same at every site."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    dtype_named,
    fx,
    gaussian,
    pack,
    read_safetensors,
    refused,
    write_safetensors,
)
from support.aggregation import METHODS, aggregate, write_sites

AGGREGATE = "model", "aggregate"
OUT = "-o", "x.safetensors"


def trained(seed):
    return {"fc.weight": gaussian(20, 30) + gaussian(20, 30, seed=seed + 1) / 100}


def codes(dtype, seed):
    """They differ in the last chunk alone."""
    values = (np.arange(CHUNK + 9) % 2).astype("u1")
    values[-1] = seed % 2
    return values.view(dtype_named(dtype)) if dtype == "F8_E8M0" else values.astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "i4", "bool", "f4", "f2", "F8_E8M0"])
@pytest.mark.parametrize("options", [OUT, ("--dry-run", "--base", "site-0.safetensors")])
def test_codes_that_differ_are_refused(dtype, options):
    paths = write_sites({**trained(i), "q": codes(dtype, i // 2)} for i in range(3))
    saying = ["'q'", "site-0", "site-2", "--role", "--exclude"]
    refused(*AGGREGATE, *paths, *options, saying=saying)


@pytest.mark.parametrize("method", METHODS)
def test_codes_that_agree_pass_exactly(method):
    same = {
        "q": np.array([2**53 - 1, -7]),
        "order": np.float32([2, 0, 1]),
        "keep": codes("bool", 0),
    }
    paths = write_sites({**trained(i), **same} for i in range(3))
    got = aggregate(paths, "--method", method, "-w", "0.1,0.7,0.3", "--exclude", "fc.*")
    assert_identical(got, same)


def test_whole_numbers_are_averaged_if_they_are_said_to_be_weights_or_are_all_there_is():
    paths = write_sites({**trained(i), "n": np.float32([i, 4])} for i in range(2))
    for options in (("--role", "n=weight"), ("--include", "n")):
        assert aggregate(paths, *options)["n"].tolist() == [0.5, 4]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("global_step", "i8"), ("bn.num_batches_tracked", "f4"), ("bn.num_batches_tracked", "f8")],
)
def test_a_counter_stays_whole_and_never_goes_back(method, name, dtype):
    def counted(start, counts):
        base = write_safetensors("base.safetensors", {**trained(9), name: np.array(start, dtype)})
        paths = write_sites({**trained(i), name: np.array(n, dtype)} for i, n in enumerate(counts))
        return aggregate(paths, "--method", method, "--base", base)[name]

    assert counted(100, [110, 111, 111, 111]) == 111
    assert counted(100, [5, 5, 5, 5]) == 100


@pytest.mark.parametrize("dtype", ["F16", "BF16", "F8_E4M3"])
def test_narrow_sites_give_float32(dtype):
    one = {"F16": 0x3C00, "BF16": 0x3F80, "F8_E4M3": 0x38}[dtype]
    step = {"F16": 2**-10, "BF16": 2**-7, "F8_E4M3": 2**-3}[dtype]
    narrow = dtype_named(dtype)
    bits = f"u{np.dtype(narrow).itemsize}"
    paths = write_sites({"w": np.array([one + i // 3], bits).view(narrow)} for i in range(4))
    assert_identical(aggregate(paths), {"w": np.float32([1 + step / 4])})


def folder(name, tensors=None, **files):
    Path(name).mkdir()
    write_safetensors(f"{name}/model.safetensors", tensors or trained(ord(name)))
    for stem, content in files.items():
        is_text = isinstance(content, str)
        path = Path(name, f"{stem}.txt" if is_text else f"{stem}.json")
        path.write_text(content if is_text else json.dumps(content, indent=ord(name) % 3))
    return name


def test_a_narrow_folder_gets_float32_and_a_config_that_says_so():
    for name, value in (("a", 1), ("b", 1 + 2**-10)):
        folder(name, {"w": np.float16([value])}, config={"torch_dtype": "float16"})
    fx(*AGGREGATE, "a", "b", "--into", "a", "-o", "o")
    assert_identical(read_safetensors("o/model.safetensors"), {"w": np.float32([1 + 2**-11])})
    assert json.loads(Path("o/config.json").read_text()) == {"torch_dtype": "float32"}


def numbered(names, start=0):
    return {name: start + i for i, name in enumerate(names)}


LABELS = [
    lambda names: {"config": {"id2label": dict(enumerate(names)), "limit": float("inf")}},
    lambda names: {"config": {"label2id": numbered(names), "_name_or_path": "/home/NaN"}},
    lambda names: {"config": {"label_names": list(names)}},
]
TOKENS = [
    lambda names: {"vocab": "".join(f"{name}\n" for name in names)},
    lambda names: {"vocab": numbered(names)},
    lambda names: {"tokenizer": {"model": {"vocab": [[name, -1.5] for name in names]}}},
    lambda names: {"vocab": numbered(names[:1]), "added_tokens": numbered(names[1:], 1)},
    lambda names: {
        "tokenizer": {
            "model": {"vocab": numbered(names[:1]), "merges": ["\0 \0"]},
            "added_tokens": [
                {"id": i, "content": name} for name, i in numbered(names[1:], 1).items()
            ],
        }
    },
    lambda names: {
        "tokenizer_config": {
            "added_tokens_decoder": {i: {"content": name} for i, name in enumerate(names)}
        }
    },
]


@pytest.mark.parametrize(
    ("noun", "one", "other"),
    [("label", LABELS[i - 1], LABELS[i]) for i in range(len(LABELS))]
    + [("token", TOKENS[i - 1], TOKENS[i]) for i in range(len(TOKENS))],
)
def test_folders_must_agree_in_what_they_say_however_they_say_it(noun, one, other):
    sites = folder("a", **one("xyz")), folder("b"), folder("c", **other("xyz"))
    aggregate(sites)
    folder("d", **other("xzy"))
    saying = f"{noun} 1 is 'y' in 'a', and 'z' in 'd'"
    refused(*AGGREGATE, *sites, "d", *OUT, saying=saying)
    refused(*AGGREGATE, *sites, "--into", "d", "-o", "o", saying=saying)
    aggregate([*sites, "d/model.safetensors"])


def test_a_token_that_only_one_site_added_is_refused():
    folder("a", vocab="x\n")
    folder("b", vocab="x\n", added_tokens={"<mri>": 1})
    refused(*AGGREGATE, "a", "b", *OUT, saying="token 1 is '<mri>' in 'b', and missing in 'a'")


def test_a_label_that_nobody_named_agrees_with_any():
    aggregate([folder("a", **LABELS[0](["LABEL_0", "LABEL_1"])), folder("b", **LABELS[0]("xy"))])


@pytest.mark.parametrize(
    "names",
    [
        ["fc.weight_orig", "fc.weight_u", "fc.weight_v"],
        [f"fc.parametrizations.weight.{end}" for end in ("original", "0._u", "0._v")],
    ],
)
@pytest.mark.parametrize(("shape", "axis"), [((48, 64), 0), ((24, 24, 3), 1), ((8, 24, 3), 1)])
@pytest.mark.parametrize("options", [(), ("--optimizer", "sgd", "--server-lr", 2)])
def test_a_spectral_norm_stays_one(names, shape, axis, options):
    def matrix(weight):
        return np.moveaxis(weight, axis, 0).reshape(shape[axis], -1)

    def layer(seed):
        weight = gaussian(*shape) + gaussian(*shape, seed=seed + 1) / 2
        u, _, v = np.linalg.svd(matrix(weight))
        return dict(zip(names, (weight, u[:, 0] * (-1) ** seed, v[0] * (-1) ** seed), strict=True))

    base = write_safetensors("base.safetensors", {**layer(9), names[0]: gaussian(*shape)})
    paths = write_sites(map(layer, range(4)))
    weight, u, v = map(aggregate(paths, "--base", base, *options).get, names)
    assert np.linalg.norm(matrix(weight), 2) / (u @ matrix(weight) @ v) == pytest.approx(
        1, abs=1e-3
    )
    assert_identical(aggregate(paths[:1]), layer(0))


def test_spectral_vectors_without_their_weight_must_agree():
    name = "fc.parametrizations.weight.1._u"
    paths = write_sites({**trained(i), name: gaussian(20, seed=i)} for i in range(2))
    refused(*AGGREGATE, *paths, *OUT, saying=name)


def test_trimmed_mean_always_trims_or_refuses():
    paths = write_sites({"w": np.float32([value])} for value in (1, 2, 3, 8))
    assert aggregate(paths, "--method", "trimmed-mean")["w"] == 2.5
    refused(*AGGREGATE, *paths[:2], "--method", "trimmed-mean", *OUT, saying="0 for --trim")


def test_sites_of_different_rounds_are_refused_unless_the_round_is_stated():
    paths = [pack(trained(n), "zstd", "--round", n, to=f"{n}.pbuf") for n in (2, 9)]
    refused(*AGGREGATE, *paths, *OUT, saying=["2 in '2.pbuf'", "9 in '9.pbuf'", "--round"])
    aggregate(paths, "--round", 10)


@pytest.mark.parametrize("optimizer", [["adam"], ["sgd", "--momentum", 0.9]])
def test_an_optimizer_with_moments_needs_a_state(optimizer):
    base, *paths = write_sites(map(trained, range(3)))
    command = *AGGREGATE, *paths, "--base", base, *OUT, "--optimizer", *optimizer
    refused(*command, saying="--state", status=2)


def scaled_float8(seed, scale):
    codes = np.random.default_rng(seed).integers(0x20, 0x60, (8, 8), dtype="u1")
    return {"q.weight": codes.view(dtype_named("F8_E4M3")), "q.weight_scale": np.float32([scale])}


def test_float8_is_not_averaged_apart_from_its_scales():
    paths = write_sites([scaled_float8(0, 0.1), scaled_float8(1, 0.3)])
    refused(*AGGREGATE, *paths, *OUT, saying=["'q.weight'", "unpacked weights"])


def test_frozen_float8_passes_exactly():
    frozen = scaled_float8(0, 0.1)
    fx(*AGGREGATE, *write_sites({**trained(i), **frozen} for i in range(2)), *OUT)
    result = read_safetensors("x.safetensors")
    assert_identical({name: result[name] for name in frozen}, frozen)
