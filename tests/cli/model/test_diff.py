"""`fx model diff`."""

import numpy as np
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
    write_safetensors,
)
from support.signals import BUFFERS, trained, update_of

WEIGHTS = gaussian(64, 64) / 50


def diff(a, b, *options, status):
    paths = write_safetensors("a.safetensors", a), write_safetensors("b.safetensors", b)
    fx("model", "diff", *paths, *options, status=status)
    return fx_json("model", "diff", *paths, "--json", *options, status=status)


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


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize("drift", [0, 1e-5])
def test_no_buffer_carries_the_verdict(kind, drift):
    a = {"x": BUFFERS[kind], "w": WEIGHTS}
    moved = a["x"].astype("f8") * (1 - drift)
    for kept, snr, status in (0, 0, 1), (0.99, 40, 0):
        report = diff(a, {"x": moved, "w": WEIGHTS * kept}, "--min-snr", 35, status=status)
        assert report["snr_db"] == pytest.approx(snr, abs=0.01)
        assert report["worst_tensor"] == "w"
        assert report["worst_snr_db"] == pytest.approx(snr, abs=0.01)
    diff({**a, "w": WEIGHTS * 0}, a, "--min-snr", 35, status=1)


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("f4").min])
def test_a_mask_within_a_tensor_is_no_signal(mask):
    a, b = ({"w": np.where(np.tri(64), w, mask).astype("f4")} for w in (WEIGHTS, WEIGHTS * 0.9))
    assert diff(a, b, status=1)["snr_db"] == pytest.approx(20)
    result = fx("model", "diff", "a.safetensors", "b.safetensors", status=1)
    assert "The worst is w, at 20.0 dB." in result.stdout


def test_a_ruined_buffer_is_noticed_beside_a_greater_one():
    a = {"ids": np.arange(512), "mask": BUFFERS["least float"], "w": WEIGHTS}
    assert diff(a, {**a, "ids": a["ids"] * 0}, "--min-snr", 20, status=1)["worst_tensor"] == "ids"


@pytest.mark.parametrize("scale", [1e-308, 1e-200, 1e5, 1e200, 1e308])
def test_figures_hold_at_any_scale(scale):
    x, y = np.sin(np.arange(3000.0)), np.sin(np.arange(3000.0) + 0.1)
    report = diff({"w": x * scale}, {"w": y * scale}, status=1)
    assert report["snr_db"] == pytest.approx(snr_db(x, y))
    assert report["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))


def test_renumbered_layers_are_probable_renames():
    a = {"dense/gamma:0": gaussian(9), "dense/beta:0": gaussian(9, seed=1)}
    b = {"dense_1/beta:0": gaussian(9, seed=2), "dense_1/gamma:0": gaussian(9, seed=3)}
    renames = {t["name"]: t["new_name"] for t in diff(a, b, status=1)["tensors"]}
    assert renames == {name: name.replace("dense", "dense_1") for name in a}


def test_nothing_is_identical_where_nothing_was_compared():
    report = diff({"w": gaussian(3)}, {"w": gaussian(4)}, status=1)
    assert (report["max_error"], report["cosine"]) == (None, None)
    text = fx("model", "diff", "a.safetensors", "b.safetensors", status=1).stdout
    assert "no values could be compared" in text
    assert "identical" not in text


def test_a_tensor_far_below_the_limit_gets_a_warning():
    tensors = {"signs": np.sign(gaussian(4 * CHUNK)) * 1.5, "w": gaussian(CHUNK // 4) / 20}
    source = write_safetensors("model.safetensors", tensors)
    assert "its worst tensor" in fx("model", "tune", source, "--min-snr", 25).stderr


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


def test_figures_of_the_update_match_numpy():
    base = {"long": gaussian(CHUNK + 7), "short": gaussian(50, 3)}
    a = {**trained(base), "new": gaussian(9) / 100}
    b = {name: values + gaussian(*values.shape, seed=7) / 300 for name, values in a.items()}
    assert diff(a, b, "--min-snr", 40, status=0)["signal"] == "weights"
    diff(a, b, *as_base(base), "--min-snr", 9, status=0)
    report = diff(a, b, *as_base(base), "--min-snr", 10, status=1)
    assert report["signal"] == "update"
    updates = [update_of(side, base) for side in (a, b)]
    for figures in report, *report["tensors"]:
        x, y = (u[figures["name"]].ravel() if "name" in figures else joined(u) for u in updates)
        assert figures["max_error"] == np.abs(x - y).max()
        assert figures["snr_db"] == pytest.approx(snr_db(x, y))
        assert figures["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
    text = fx("model", "diff", "a.safetensors", "b.safetensors", *as_base(base), status=1).stdout
    assert "the update from old.safetensors" in text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *((values, values) for values in (BUFFERS["large mask"], gaussian(300, 300))),
        (np.array(9000), np.array(9300)),
        (np.array(9000, "f4"), np.array(9300, "f4")),
        (gaussian(64), gaussian(64, seed=1)),
        (np.full(9, -np.inf), np.full(9, -np.inf)),
    ],
    ids=["mask", "frozen", "counter", "float counter", "running mean", "infinite"],
)
def test_no_buffer_carries_the_verdict_on_an_update(before, after):
    base, step = {"x": before, "w": WEIGHTS}, gaussian(64, 64, seed=2) / 1000
    a = {"x": after, "w": WEIGHTS + step}
    for kept, snr, status in (0, 0, 1), (0.9, 20, 0):
        b = {"x": after, "w": WEIGHTS + step * kept}
        report = diff(a, b, *as_base(base), "--min-snr", 15, status=status)
        assert report["snr_db"] == pytest.approx(snr, abs=0.01)


def test_an_embedding_that_hardly_moves_makes_no_buffer_of_the_layers():
    base = {"embedding": gaussian(300, 64), "w": WEIGHTS}
    step = gaussian(64, 64, seed=2) / 1000
    a = {"embedding": base["embedding"] + gaussian(300, 64, seed=1) / 50_000, "w": WEIGHTS + step}
    b = {**base, "w": WEIGHTS + step * 0.9}
    expected = snr_db(*(joined(update_of(side, base)) for side in (a, b)))
    assert diff(a, b, *as_base(base), status=1)["snr_db"] == pytest.approx(expected)


def test_noise_in_a_frozen_tensor_counts_against_the_update():
    base = {"frozen": gaussian(300, 300), "head": WEIGHTS}
    a = {**base, "head": WEIGHTS * 1.1}
    b = {**a, "frozen": a["frozen"] + gaussian(300, 300, seed=1) / 10_000}
    expected = snr_db(*(joined(update_of(side, base)) for side in (a, b)))
    assert diff(a, b, *as_base(base), status=1)["snr_db"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("start", "x", "y"), [(1.0, 1e-30, 2e-30), (np.inf, 1.0, 2.0), (1, 2**60, 2**60 + 1)]
)
def test_a_base_hides_no_error(start, x, y):
    base, a, b = ({"w": np.array([value])} for value in (start, x, y))
    report = diff(a, b, *as_base(base), status=1)
    assert (report["identical"], report["max_error"]) == (False, y - x)


def test_the_base_as_the_first_model_gets_a_hint():
    base = as_base(small_model())
    step = pack(trained(small_model()), "zstd", *base)
    assert "newer one first" in fx("model", "diff", base[1], step, *base, status=1).stdout


@pytest.mark.parametrize(("verb", "models"), [("diff", 2), ("tune", 1)])
def test_an_unrelated_base_is_refused(verb, models):
    paths = [write_safetensors("model.safetensors", small_model())] * models
    refused("model", verb, *paths, *as_base({"other": WEIGHTS}), saying="has no tensor")
