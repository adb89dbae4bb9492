"""A model stored against a base: whatever the stage does with it, these must hold."""

from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    every_dtype,
    fingerprint_of,
    flip_the_middle_bit,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    refused,
    small_model,
    write_safetensors,
)
from support.keys import key_if_needed

SAVE = ("model", "save", "-i", "step.pbuf", "-o", "out.safetensors")


def moved(model, seed):
    return {name: w + gaussian(*w.shape, seed=seed) / 100 for name, w in model.items()}


@pytest.fixture
def old():
    return write_safetensors("old.safetensors", small_model())


@pytest.mark.parametrize("base", ["old.pt", "old.npz", "old.pbuf", "deflated.npz", "eden.pbuf"])
def test_the_base_may_have_any_format(base, old):
    if base == "deflated.npz":
        np.savez_compressed(base, **small_model())
    elif base == "eden.pbuf":
        pack(small_model(), "eden", to=base)
    else:
        fx("model", "save", "-i", old, "-o", base)
    new = moved(small_model(), 1)
    assert_identical(load(pack(new, "zstd", "--base", base), "--base", base), new)


def test_every_dtype_and_tensors_that_are_new_reshaped_or_retyped():
    before = {**every_dtype(), **small_model(), "gone": gaussian(3), "wide": gaussian(50)}
    after = {name: values[::-1].copy() for name, values in every_dtype().items()}
    after |= {"new": gaussian(9), "fc.weight": gaussian(70, 40), "fc.bias": np.arange(40)}
    after |= {"wide": gaussian(50).astype("f8") + 1e-9, "empty": gaussian(0, 3)}
    base = write_safetensors("old.safetensors", before)
    assert_identical(load(pack(after, "zstd", "--base", base), "--base", base), after)


@pytest.mark.parametrize("spec", ["zstd", "quantize+encrypted"])
def test_an_unchanged_tensor_costs_only_its_header(spec):
    model = {f"layer{i}.weight": gaussian(3 * CHUNK if i == 0 else 500, seed=i) for i in range(99)}
    base, key = write_safetensors("old.safetensors", model), key_if_needed(spec, new_key())
    packed = pack(model, spec, "--base", base, *key)
    assert packed.stat().st_size < 99 * 42 + 220
    assert [tensor.name for tensor in proto.read(packed).tensors] == list(model)
    assert_identical(load(packed, "--base", base, *key), model)


def test_only_the_chunks_that_changed_are_stored():
    model = {"w": gaussian(60 * CHUNK).astype("f2")}
    base = write_safetensors("old.safetensors", model)
    model["w"][[7 * CHUNK, 59 * CHUNK]] = 1
    assert pack(model, "zstd", "--base", base).stat().st_size < 4 * CHUNK
    model["w"][::CHUNK] = 2
    assert_identical(load(pack(model, "zstd", "--base", base), "--base", base), model)


def test_a_chain_in_any_order_even_through_a_round_that_changed_nothing(old):
    model, offers = small_model(), ["--base", old]
    for number in range(30):
        model = model if number == 3 else moved(model, number)
        last = pack(model, "zstd", *offers, to=f"{number}.pbuf")
        offers = ["--base", last, *offers] if number % 2 else [*offers, "--base", last]
    assert_identical(load(last, *offers), model)
    refused("model", "verify", last, "--base", "28.pbuf", saying="'28.pbuf' is a difference")


@pytest.mark.parametrize("spec", ["zstd", "quantize+encrypted"])
def test_a_missing_or_wrong_base_is_named_and_is_not_damage(spec, old):
    key = key_if_needed(spec, new_key())
    pack(small_model(), "none", "--round", 11, to="11.pbuf")
    pack(moved(small_model(), 1), spec, "--base", "11.pbuf", *key, to="step.pbuf")
    wrong = small_model()
    wrong["fc.bias"][0] = np.nextafter(wrong["fc.bias"][0], np.float32(1))
    write_safetensors("wrong.safetensors", wrong)
    needed = ["round 11", fingerprint_of(old)[:16], "--base"]
    for offers, words in [((), "needs"), (("--base", "wrong.safetensors"), "wrong base")]:
        assert "damaged" not in refused(*SAVE, *key, *offers, saying=[words, *needed]).stderr
    fx(*SAVE, *key, "--base", "wrong.safetensors", "--base", old)


def test_encryption_hides_which_model_the_base_is(old):
    key, short = ("--key-file", new_key()), fingerprint_of(old)[:16]
    stored = bytes.fromhex(short)[::-1]
    assert stored in pack(small_model(1), "zstd", "--base", old).read_bytes()
    packed = pack(small_model(1), "zstd+encrypted", "--base", old, *key)
    assert stored not in packed.read_bytes()
    inspect = ("model", "inspect", "--json")
    assert fx_json(*inspect, packed)["base"] == {"round": None, "fingerprint": None}
    assert fx_json(*inspect, packed, *key)["base"]["fingerprint"] == short
    assert fx_json(*inspect, old)["base"] is None


def test_every_command_reads_a_difference(old):
    new = write_safetensors("new.safetensors", moved(small_model(), 1))
    step, base = pack(moved(small_model(), 1), "zstd", "--base", old), ("--base", old)
    fx("model", "verify", step, step, *base)
    fx("model", "inspect", step, "--stats", *base)
    fx("model", "diff", new, step, *base)
    fx("model", "aggregate", step, new, "-o", "mean.safetensors", *base)
    assert fingerprint_of("mean.safetensors") == fingerprint_of(step, *base) == fingerprint_of(new)


def test_a_lossy_difference_keeps_its_values_when_saved_or_given_a_key(old):
    base, key = ("--base", old), ("--key-file", new_key())
    step = pack(moved(small_model(), 1), "quantize:bits=1", *base)
    fx("model", "save", "-i", step, "-o", "whole.pbuf", *base)
    fx("model", "pack", "-i", step, "-o", "x.pbuf", "--pipeline", "quantize+encrypted", *base, *key)
    assert fingerprint_of("whole.pbuf") == fingerprint_of(step, *base)
    assert fingerprint_of("x.pbuf", *base, *key) == fingerprint_of(step, *base)


def test_what_pack_refuses(old):
    command = ("model", "pack", "-i", old, "--base", pack(small_model(), "zstd"))
    refused(*command, "-o", "packed.pbuf", "--force", saying="is a base")
    refused(*command, saying="cannot be the init file", status=2)
    refused(*command, "-o", "x.pbuf", "--pipeline", "kc", saying="cannot store a", status=2)


def test_a_fingerprint_goes_by_names_dtypes_shapes_and_values_alone(old):
    model = small_model()
    same = [dict(reversed(model.items()))]
    others = [
        {**model, "fc.bias": model["fc.bias"].reshape(1, -1)},
        {**model, "fc.bias": model["fc.bias"].view("i4")},
        {**model, "fc.bias": -model["fc.bias"]},
        {name.upper(): values for name, values in model.items()},
    ]
    prints = [fingerprint_of(pack(each, "zstd"), "--threads", 3) for each in same + others]
    assert prints[0] == fingerprint_of(old)
    assert len({each[:16] for each in prints}) == len({each[16:] for each in prints}) == 5
    assert fx("model", "hash", old).stdout == f"{prints[0]}  {Path(old)}\n"


@pytest.mark.parametrize("seeds", [(0, 0, 1), (0, 1, 1, 1), (0, 1, 2, 1, 3), (0, 1, 2, 1)])
def test_a_chain_that_stands_still_or_goes_back_leads_to_its_end(seeds, old):
    chain = [old]
    for number, (before, after) in enumerate(zip(seeds, seeds[1:])):
        base = write_safetensors("base.safetensors", small_model(before))
        chain.append(pack(small_model(after), "zstd", "--base", base, to=f"{number}.pbuf"))
    end = write_safetensors("end.safetensors", small_model(seeds[-1]))
    for order in (chain, chain[::-1], chain[2:] + chain[:2]):
        offers = [word for path in order for word in ("--base", path)]
        fx("model", "verify", pack(small_model(9), "zstd", *offers), "--base", end)


def test_a_second_copy_of_a_base_is_not_the_end_of_the_chain(old):
    step = pack(small_model(1), "zstd", "--base", old, to="step.pbuf")
    same = pack(small_model(), "none", to="same.pbuf")
    last = pack(small_model(2), "zstd", "--base", old, "--base", same, "--base", step)
    fx("model", "verify", last, "--base", write_safetensors("new.safetensors", small_model(1)))


def test_a_difference_whose_base_is_absent_does_not_hide_one_that_serves(old):
    pack(small_model(1), "zstd", "--base", pack(small_model(7), "zstd"), to="stray.pbuf")
    pack(small_model(1), "zstd", "--base", old, to="1.pbuf")
    step = pack(small_model(2), "zstd", "--base", "1.pbuf", "--base", old)
    offers = ("--base", "stray.pbuf", "--base", "1.pbuf", "--base", old)
    assert_identical(load(step, *offers), small_model(2))


def test_verify_says_which_base_it_used(old):
    other = write_safetensors("other.safetensors", small_model(5))
    command = ("model", "verify", pack(small_model(1), "quantize", "--base", old))
    assert f"base {old}," in fx(*command, "--base", other, "--base", old).stdout
    assert fx_json(*command, "--base", other, "--base", old, "--json")["base"] == str(old)
    assert fx_json(*command, "--base", other, "--json", status=1)["base"] is None
    assert fx_json("model", "verify", old, "--json")["base"] is None


@pytest.mark.parametrize("harm", ["flip", "cut"])
@pytest.mark.parametrize("kind", ["zstd", "encrypted", "difference", "pt", "npz", "safetensors"])
def test_a_damaged_base_is_told_from_a_wrong_one_if_its_format_can_tell(kind, harm, old):
    model, options = small_model(1), [*key_if_needed(kind, new_key()), "--base", old]
    if kind in ("pt", "npz", "safetensors"):
        base = Path(f"base.{kind}")
        fx("model", "save", "-i", pack(model, "zstd"), "-o", base)
    elif kind == "difference":
        base = pack(model, "zstd", *options, to="base.pbuf")
    else:
        base = pack(model, kind, *options[:-2], to="base.pbuf")
    options = ["--base", base, *options]
    pack(moved(model, 2), "quantize", *options, to="step.pbuf")
    fx("model", "verify", "step.pbuf", *options)

    if harm == "flip":
        flip_the_middle_bit(base)
    else:
        base.write_bytes(base.read_bytes()[: base.stat().st_size // 2])
    said = refused(*SAVE, *options, saying=()).stderr
    if (kind, harm) == ("safetensors", "flip"):
        assert "wrong base" in said and "damaged" not in said
    else:
        assert f"cannot read '{base}'" in said and "step.pbuf" not in said
        assert "damaged" in said and "wrong base" not in said


def test_damage_deep_in_a_chain_names_that_file_alone(old):
    offers = ["--base", old]
    for number in range(1, 15):
        offers += ["--base", pack(small_model(number), "zstd", *offers, to=f"round-{number}.pbuf")]
    pack(small_model(20), "zstd", *offers, to="step.pbuf")
    flip_the_middle_bit("round-1.pbuf")
    said = refused(*SAVE, *offers, saying=["'round-1.pbuf'", "checksum does not match"]).stderr
    assert said.count("cannot read") == 1
