"""`fx model tune`."""

import pytest

from support import (
    CHUNK,
    as_base,
    fx,
    fx_json,
    gaussian,
    joined,
    load,
    pack,
    refused,
    small_model,
    snr_db,
    write_plan,
    write_safetensors,
)
from support.signals import BUFFERS, trained, update_of


def sampled_model():
    """Its chunks differ in scale and kind, so that a sample of them misleads."""
    tensors = {f"w{i}": gaussian(CHUNK, seed=i) ** (1 + 2 * (i % 3 == 0)) * i for i in range(20)}
    return {**tensors, **small_model()}


@pytest.mark.parametrize("make", [small_model, sampled_model])
def test_pick_meets_min_snr(make):
    tensors = make()
    source = write_safetensors("model.safetensors", tensors)
    report = fx_json("model", "tune", source, "--min-snr", 25, "--json")
    packed = pack(tensors, report["best"])
    assert 25 <= snr_db(joined(tensors), joined(load(packed))) < 27
    pick = next(c for c in report["candidates"] if c["pipeline"] == report["best"])
    assert pick["size"] == packed.stat().st_size


@pytest.mark.parametrize(
    ("make", "text", "limit"), [(small_model, "4K", 4096), (sampled_model, "1.5MB", 1_500_000)]
)
def test_pick_fits_max_size(make, text, limit):
    source = write_safetensors("model.safetensors", make())
    best = fx_json("model", "tune", source, "--max-size", text, "--json")["best"]
    assert 0.9 * limit < pack(make(), best).stat().st_size <= limit


def test_printed_section_is_a_plan():
    source = write_safetensors("model.safetensors", small_model())
    result = fx("model", "tune", source, "--min-snr", 30, "-l", "debug")
    assert "tried zstd" in result.stderr
    write_plan()
    with open("plan/plan.yaml", "a") as plan:
        plan.write(result.stdout[result.stdout.index("compression_pipeline:") :])
    fx("model", "pack", "-i", source)
    fx("model", "diff", source, "init", "--min-snr", 30)


def test_without_a_limit_the_pick_is_lossless():
    source = pack({"w": gaussian(CHUNK)}, "kc")
    assert fx_json("model", "tune", source, "--json")["best"] == "zstd"


@pytest.mark.parametrize(
    ("kind", "rows"), [*((kind, 64) for kind in BUFFERS), ("large mask", 36_000)]
)
def test_no_buffer_carries_the_pick(kind, rows):
    tensors = {"x": BUFFERS[kind], "w": gaussian(rows, 64) / 50}
    source = write_safetensors("model.safetensors", tensors)
    best = fx_json("model", "tune", source, "--min-snr", 40, "--json")["best"]
    assert snr_db(tensors["w"], load(pack(tensors, best))["w"]) >= 40


def sampled_layers():
    return {"long": gaussian(830, 3000), "short": gaussian(300, 300, seed=1), **small_model()}


@pytest.mark.parametrize(("make", "snr"), [(small_model, 20), (sampled_layers, 1.5)])
def test_pick_for_an_update_is_what_pack_writes(make, snr):
    base = make()
    tensors, options = {**trained(base), "new": gaussian(9) / 100}, as_base(base)
    source = write_safetensors("model.safetensors", tensors)
    report = fx_json("model", "tune", source, *options, "--min-snr", snr, "--json")
    packed = pack(tensors, report["best"], *options)
    actual = snr_db(*(joined(update_of(side, base)) for side in (tensors, load(packed, *options))))
    assert snr <= actual < snr + 1

    candidates = {c["pipeline"]: c for c in report["candidates"]}
    pick = candidates[report["best"]]
    assert (pick["size"], pick["snr_db"]) == (packed.stat().st_size, pytest.approx(actual))
    assert {spec.split(":")[0] for spec in candidates} == {"zstd", "quantize"}
    assert "quantize:bits=0.05" in candidates
    assert report["signal"] == "update"


@pytest.mark.parametrize("shape", [(830, 3000), (130, 20, 999), (16, 155_000), (2_490_000,)])
def test_a_sample_of_any_shape_stands_for_the_model(shape):
    tensors = {"w": gaussian(*shape)}
    source = write_safetensors("model.safetensors", tensors)
    report = fx_json("model", "tune", source, "--json")
    estimate = next(c for c in report["candidates"] if c["pipeline"] == "quantize:bits=4")
    packed = pack(tensors, "quantize:bits=4")
    actual = fx_json("model", "diff", source, packed, "--json", status=1)
    assert estimate["estimated"]
    assert estimate["size"] == pytest.approx(packed.stat().st_size, rel=0.01)
    assert estimate["snr_db"] == pytest.approx(actual["snr_db"], abs=0.3)


def masks_and_weights(masks, weights):
    tensors = {f"m{i}": (gaussian(CHUNK, seed=i) > 3).astype("f4") for i in range(masks)}
    return tensors | {f"w{i}": gaussian(CHUNK, seed=i) for i in range(weights)}


def test_a_few_weights_among_masks_are_not_missed():
    tensors = masks_and_weights(23, 1)
    source = write_safetensors("model.safetensors", tensors)
    best = fx_json("model", "tune", source, "--max-size", 70_000, "--json")["best"]
    assert 63_000 < pack(tensors, best).stat().st_size <= 70_000


@pytest.mark.parametrize("masks", [1, 3])
def test_masks_do_not_mislead_the_sample(masks):
    tensors = masks_and_weights(masks, 21)
    source = write_safetensors("model.safetensors", tensors)
    report = fx_json("model", "tune", source, "--json")
    estimate = next(c for c in report["candidates"] if c["pipeline"] == "quantize:bits=4")
    size = pack(tensors, "quantize:bits=4").stat().st_size
    assert estimate["size"] == pytest.approx(size, rel=0.03)


def test_one_trial_of_the_whole_model_confirms_the_pick():
    source = write_safetensors("model.safetensors", {"w": gaussian(830, 3000)})
    log = fx("model", "tune", source, "--max-size", "1.385MB", "-l", "debug").stderr
    assert log.count("on the whole model") == 1


def test_the_rank_of_an_update_is_not_hidden_by_a_sample():
    base = {"w": gaussian(800, 3000)}
    tensors = {"w": base["w"] + gaussian(800, 24, seed=1) @ gaussian(24, 3000, seed=2) / 250}
    source = write_safetensors("model.safetensors", tensors)
    report = fx_json("model", "tune", source, *as_base(base), "--json")
    row = next(c for c in report["candidates"] if c["pipeline"] == "quantize:bits=0.25")
    packed = pack(tensors, row["pipeline"], *as_base(base))
    actual = fx_json("model", "diff", source, packed, *as_base(base), "--json", status=1)["snr_db"]
    assert (row["size"], row["snr_db"]) == (packed.stat().st_size, pytest.approx(actual))
    assert actual > 15  # No grid gets 2 dB from these bits.


def test_pick_for_an_update_fits_a_fraction_of_a_bit():
    base = {"w": gaussian(CHUNK)}
    source = write_safetensors("model.safetensors", trained(base))
    text = fx("model", "tune", source, *as_base(base), "--max-size", 5000).stdout
    assert "plan.yaml" not in text
    assert 4500 < pack(trained(base), text.split()[-1], *as_base(base)).stat().st_size <= 5000


def test_limits_that_cannot_be_met():
    source = write_safetensors("model.safetensors", small_model())
    assert fx_json("model", "tune", source, "--max-size", 9, "--json", status=1)["best"] is None
    refused("model", "tune", source, "--max-size", "5 apples", saying="needs a size", status=2)
