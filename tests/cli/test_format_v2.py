"""Format version 2 is what fx-pbuf(5) says: the independent decoder and fx agree on every bit."""

import itertools

import numpy as np
import pytest

from support import (
    CHUNK,
    DATA,
    DTYPES,
    as_base,
    assert_identical,
    dtype_named,
    every_dtype,
    fingerprint_of,
    gaussian,
    load,
    pack,
    proto,
    small_model,
    write_safetensors,
)
from support.decoder import Compact, decode, fingerprint
from support.decoder.casts import cast, widened
from support.keys import key_if_needed

KEY = DATA / "v1/shared.key"
FLOATS = [dtype_named(name) for name in ("F16", "BF16", "F32", "F64")]


def check_agreement(before, after, spec):
    options = (*as_base(before), *key_if_needed(spec, KEY))
    path = pack(after, spec, *options)
    decoded = decode(path, KEY, base=before)
    assert_identical(decoded, load(path, *options))
    if "quantize" not in spec:
        assert_identical(decoded, after)
    return Compact(proto.read(path).tensors)


def uneven(rows, columns, seed):
    """As in a real update, rows and columns differ in scale."""
    scales = np.exp(25 * gaussian(rows, 1, seed=seed + 1) + 25 * gaussian(columns, seed=seed + 2))
    return gaussian(rows, columns, seed=seed) * scales


def two_rounds():
    before = {**every_dtype(), "same": gaussian(70), "gone": gaussian(3), "reshaped": gaussian(6)}
    after = {name: values[::-1].copy() for name, values in every_dtype().items()}
    after |= {"same": before["same"], "new": uneven(60, 90, 1), "reshaped": gaussian(2, 3)}
    updates = {
        "scalar": gaussian(),
        "empty": gaussian(0, 3),
        "bias": gaussian(130),
        "conv": uneven(24, 16 * 9, 2).reshape(24, 16, 3, 3),
        "matrix": uneven(70, 300, 3),
        "narrow": uneven(3000, 3, 4),
        "sparse": gaussian(90, 80) * (np.arange(90) % 9 == 0)[:, None],
        "shifted": gaussian(3000) + 1,
        "faint": gaussian(2000) / 1e4,
        "odd": np.float32([np.nan, np.inf, 1e30, *gaussian(2000)]),
    }
    for name, update in updates.items():
        before[name] = gaussian(*update.shape, seed=9)
        after[name] = np.asarray(before[name] + update / 50, "f4")
    for dtype, model in itertools.product(FLOATS, (before, after)):
        model[f"matrix.{dtype.metadata['name']}"] = cast(model["matrix"][:20], dtype)
    for model, shift in ((before, 0), (after, 1)):
        model["steps"] = np.arange(500) * 1000 - 7 * shift
        model["complex"] = model["matrix"][:9].copy().view("c8")
    return before, after


@pytest.mark.parametrize(
    "spec",
    [
        "zstd",
        "zstd:level=19+encrypted",
        "quantize",
        "quantize:bits=1,min_size=0",
        "quantize:bits=3,unbiased+encrypted",
        "quantize:bits=0.3,min_size=0",
        "quantize:bits=16",
        "quantize:max_error=0.01",
        "quantize:bits=3,trellis,min_size=0",
        "quantize:max_error=1e-4+zstd+encrypted",
        "quantize:max_error=1e-8,unbiased,exclude=bias",
    ],
)
def test_every_kind_of_tensor(spec):
    check_agreement(*two_rounds(), spec)


def test_those_tensors_reach_every_form_for_a_difference():
    def chunks(spec):
        before, after = two_rounds()
        path = pack(after, spec, *as_base(before))
        return [c for part in Compact(proto.read(path).tensors).parts for c in part.chunks.values()]

    assert {chunk[0] for chunk in chunks("zstd")} >= {4, 5, 6}
    lossy = chunks("quantize:bits=0.3,min_size=0") + chunks("quantize:max_error=1e-4,unbiased")
    lossy += chunks("quantize:max_error=0.01")  # The faint update is then all zeros.
    assert {chunk[0] for chunk in lossy} >= {0, 3, 4}
    flags = [chunk[1] for chunk in lossy if chunk[0] == 3]
    assert [flag for flag in (1, 2, 4, 8, 16) if not any(each & flag for each in flags)] == []


@pytest.mark.parametrize(("bits", "form"), [(1, 6), (3, 6), (5, 5)])
def test_both_trellises_with_and_without_contexts(bits, form):
    updates = {"uneven": uneven(70, 301, 3), "even": gaussian(20_001)}
    before = {name: gaussian(*update.shape, seed=9) for name, update in updates.items()}
    after = {name: before[name] + update / 50 for name, update in updates.items()}
    after["uneven"][::9, 7] = after["even"][-1] = np.nan
    for name in updates:
        spec = f"quantize:bits={bits},trellis"
        chunk = check_agreement(before, {name: after[name]}, spec).parts[0].chunks[0]
        assert (chunk[0], bool(chunk[1] & (8 | 16))) == (form, name == "uneven")


@pytest.mark.parametrize("spec", ["zstd", "quantize:bits=2+encrypted"])
def test_chunks_that_start_within_a_row(spec):
    before = {"w": gaussian(290, 1001)}
    after = {"w": before["w"] + uneven(290, 1001, 1) / 50}
    after["w"].ravel()[:CHUNK] = before["w"].ravel()[:CHUNK]
    assert list(check_agreement(before, after, spec).parts[0].chunks) == [1, 2]


def test_a_long_table_and_a_long_gap():
    before = {"w": np.zeros(180 * CHUNK, "u1")}
    after = {"w": before["w"].copy()}
    after["w"][130 * CHUNK :: CHUNK] = 1
    assert len(check_agreement(before, after, "zstd").parts[0].table()) > 255


def test_a_base_of_another_float_is_cast():
    values = gaussian(500).astype("f8") * 10.0 ** np.linspace(-9, 4, 500)
    before, after = {}, {}
    for number, (old, new) in enumerate(itertools.permutations(FLOATS, 2)):
        before[f"same{number}"] = before[f"moved{number}"] = cast(values, old)
        after[f"same{number}"] = cast(cast(values, old), new)
        after[f"moved{number}"] = cast(widened(cast(values, old)) * 1.01, new)
    parts = check_agreement(before, after, "zstd").parts
    assert all(bool(part.chunks) == part.name.startswith("moved") for part in parts)


def test_any_bits_are_cast_as_the_manual_says():
    """fx stores no chunk of a tensor if its own cast of the base gives the very same bits."""
    names = [name for name in DTYPES if name.startswith(("F", "BF"))]
    top_bits = np.arange(1 << 16, dtype="u8") << np.uint64(48)
    noise = np.random.default_rng(0).integers(0, 1 << 48, 1 << 16, "u8")
    bits, before, after = np.r_[top_bits, top_bits | noise], {}, {}
    for old, new in itertools.permutations(names, 2):
        if new != "F8_E8M0":
            size, name = dtype_named(old).itemsize, f"{old} to {new}"
            before[name] = (bits >> np.uint64(64 - 8 * size)).astype(f"u{size}")
            before[name] = (np.unique(before[name]) if size < 4 else before[name]).view(
                dtype_named(old)
            )
            after[name] = cast(before[name], dtype_named(new))
    assert [part.name for part in check_agreement(before, after, "zstd").parts if part.chunks] == []


def test_a_file_without_a_base():
    pack(small_model(), "quantize:bits=2+encrypted", "--residual", "lost", "--key-file", KEY)
    assert Compact(proto.read("lost").tensors).base == 0
    assert_identical(decode("lost", KEY), load("lost", "--key-file", KEY))


@pytest.mark.parametrize("number", [0, 300])
def test_the_round_of_the_base(number):
    base = pack(small_model(), "none", "--round", number, to="old.pbuf")
    path = pack(small_model(1), "zstd", "--base", base, "--round", number + 1)
    assert Compact(proto.read(path).tensors).base_round == number
    assert_identical(decode(path, base=small_model()), small_model(1))


def test_the_fingerprint():
    model = {**two_rounds()[1], "long": gaussian(2 * CHUNK + 1), "é": gaussian(1), "z": gaussian(1)}
    assert fingerprint_of(write_safetensors("model.safetensors", model)) == fingerprint(model)


@pytest.mark.parametrize("spec", ["zstd", "quantize+encrypted"])
def test_every_tensor_has_the_mark_that_release_1_refuses(spec):
    """Release 1 refuses a tensor that has fx's number and then any version but 1."""
    base = write_safetensors("old.safetensors", small_model())
    after = {**small_model(), "fc.bias": gaussian(40), "new": gaussian(5)}
    tensors = proto.read(pack(after, spec, "--base", base, *key_if_needed(spec, KEY))).tensors
    assert [list(t.transformer_metadata[1].int_list) for t in tensors] == [[0x66786678, 2]] * 4
