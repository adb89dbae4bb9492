"""`fx model diff` and `fx model tune`."""

import numpy as np
import pytest

from support import (
    CHUNK,
    fx,
    fx_json,
    gaussian,
    load,
    pack,
    refused,
    small_model,
    snr_db,
    write_plan,
    write_safetensors,
)


def diff(a, b, *options, status):
    paths = write_safetensors("a.safetensors", a), write_safetensors("b.safetensors", b)
    fx("model", "diff", *paths, *options, status=status)
    return fx_json("model", "diff", *paths, "--json", *options, status=status)


def joined(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def test_identical_values_in_another_order_and_dtype():
    a = {"w": np.array([1, np.nan, -np.inf, 0], "f4"), "n": np.array(4)}
    report = diff(a, {"n": np.array(4, "f4"), "w": a["w"].astype("f8")}, status=0)
    assert (report["identical"], report["max_error"], report["snr_db"]) == (True, 0, None)


def test_figures_match_numpy_worst_first():
    a = {"slight": gaussian(CHUNK + 7), "same": gaussian(9), "gross": gaussian(50, 3)}
    b = {
        **a,
        "slight": a["slight"] + gaussian(CHUNK + 7, seed=1) / 100,
        "gross": a["gross"] / 3 + 1,
    }
    report = diff(a, b, status=1)
    assert [tensor["name"] for tensor in report["tensors"]] == ["gross", "slight", "same"]
    assert report["snr_db"] == pytest.approx(snr_db(joined(a), joined(b)))
    for tensor in report["tensors"][:2]:
        x, y = (side[tensor["name"]].astype("f8").ravel() for side in (a, b))
        assert tensor["max_error"] == np.abs(x - y).max()
        assert tensor["snr_db"] == pytest.approx(snr_db(x, y))
        assert tensor["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))


def test_limits():
    a, b = {"w": np.array([100, 0], "f4")}, {"w": np.array([100, 1], "f4")}
    assert diff(a, b, "--max-error", 1, "--min-snr", 40, status=0)["identical"] is False
    diff(a, b, "--max-error", 0.99, status=1)
    diff(a, b, "--max-error", 1, "--min-snr", 41, status=1)
    diff(a, {"w": np.array([100, np.nan], "f4")}, "--max-error", 1e30, status=1)
    diff(a, {**a, "extra": gaussian(1)}, "--max-error", 1, status=1)


def test_large_integers_are_compared_exactly():
    assert diff({"n": np.array(2**60)}, {"n": np.array(2**60 + 1)}, status=1)["max_error"] == 1


def test_the_worst_case_is_not_null():
    assert diff({"w": np.zeros(3)}, {"w": np.ones(3)}, status=1)["snr_db"] == -3080


def test_changes_of_structure():
    a = {"gone": gaussian(3), "grown": gaussian(4), "module.fc": gaussian(5), "old": gaussian(60)}
    b = {"come": -a["gone"], "grown": gaussian(2, 4), "fc": a["module.fc"], "new": a["old"] * 1.1}
    tensors = diff(a, b, status=1)["tensors"]
    assert {t["name"]: (t["status"], t.get("new_name")) for t in tensors} == {
        "gone": ("removed", None),
        "come": ("added", None),
        "grown": ("reshaped", None),
        "module.fc": ("renamed", "fc"),
        "old": ("renamed", "new"),
    }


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


def test_large_values_that_drown_the_weights_get_a_warning():
    source = write_safetensors("model.safetensors", {**small_model(), "steps": np.array(9000)})
    assert "its worst tensor" in fx("model", "tune", source, "--min-snr", 30).stderr


def test_batch_norms_counter_is_no_signal():
    tensors = {**small_model(), "bn.num_batches_tracked": np.array(9000, "f4")}
    source = write_safetensors("model.safetensors", tensors)
    packed = pack(tensors, fx_json("model", "tune", source, "--min-snr", 30, "--json")["best"])
    decoded = load(packed)
    weights_snr = snr_db(
        joined(small_model()), joined({name: decoded[name] for name in small_model()})
    )
    assert weights_snr >= 30
    assert fx_json("model", "diff", source, packed, "--json", status=1)["snr_db"] == pytest.approx(
        weights_snr
    )


def test_limits_that_cannot_be_met():
    source = write_safetensors("model.safetensors", small_model())
    assert fx_json("model", "tune", source, "--max-size", 9, "--json", status=1)["best"] is None
    refused("model", "tune", source, "--max-size", "5 apples", saying="needs a size", status=2)
