"""The sum of masked uploads is the weighted average, round after round."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    FX,
    ROOT,
    assert_identical,
    decoder,
    dtype_named,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    write_plan,
    write_safetensors,
)
from support.masked_files import (
    SITES,
    enrol,
    error,
    first_model,
    mean,
    start,
    train_all,
    trained,
    upload,
)


def serve(uploads, base, to, *options):
    return fx("model", "aggregate", *uploads, "--base", base, "-o", to, "--force", *options)


def play(number, *options, **how):
    """Returns the round's error."""
    base, to = f"round{number - 1}.pbuf", f"round{number}.pbuf"
    uploads, exact = train_all(base, number, **how)
    serve(uploads, base, to, *options)
    return error(load(to), exact, load(base))


def map_of(path, *options):
    return fx_json("model", "inspect", path, "--json", *options)["metadata"].get("fx.map")


def test_the_manuals_example():
    start()
    models = [trained(first_model(), seed) for seed in range(3)]
    for site, model in zip(("north", "south", "west"), models):
        fx("model", "save", "-i", write_safetensors("m.safetensors", model), "-o", f"{site}.pt")
    lines = re.findall(r"^    [$>] (.*)", (ROOT / "man/fx-aggregate.1.md").read_text(), re.M)
    env = {**os.environ, "PATH": f"{Path(FX).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["sh", "-ec", "\n".join(lines)], env=env, capture_output=True, text=True
    )
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    assert "Total weight: 300, from 3 masked uploads" in result.stdout
    assert "update norm" not in result.stdout
    assert error(load("start.pt"), mean(models, [1, 1, 1]), first_model()) < 1e-3


@pytest.mark.parametrize("weights", [[120, 80, 300], [100, 1, 1], [0.5, 0.25, 0.125]])
def test_the_sum_is_the_weighted_average_in_any_order(weights):
    enrol()
    uploads, exact = train_all(start(), 1, weights=weights)
    found = json.loads(serve(uploads, "round0.pbuf", "round1.pbuf", "--json").stdout)
    assert (found["total_weight"], found["models"], found["round"]) == (sum(weights), 3, 1)
    assert found["sites"] == []
    assert error(load("round1.pbuf"), exact, first_model()) < 1e-2
    serve(uploads[::-1], "round0.pbuf", "again.pbuf", "--threads", 1)
    assert Path("again.pbuf").read_bytes() == Path("round1.pbuf").read_bytes()
    for number in 2, 3:
        assert play(number, weights=weights) < 0.1


def test_twenty_sites():
    sites = [f"s{i}" for i in range(20)]
    enrol(sites)
    start()
    every_value = {"sites": sites, "weights": range(1, 21), "settings": "roster=roster,bits=12"}
    assert play(1, **every_value) < 1e-3
    assert play(2, **every_value) < 0.1


def test_a_small_model_still_sends_every_value():
    """Its header takes a quarter of the bits."""
    sites = list("abcde")
    enrol(sites)
    start({"weight": gaussian(32, 64)})
    assert max(play(number, sites=sites) for number in (1, 2, 3)) < 0.2


def move_all(number, change):
    """Every site adds `change` to every value. Returns what the server says."""
    base = f"round{number - 1}.pbuf"
    model = {name: values + np.float32(change) for name, values in load(base).items()}
    return serve([upload(site, model, base, number) for site in SITES], base, f"round{number}.pbuf")


def test_errors_of_rounding_do_not_add_up():
    """Equal values all round the same way, which is the worst case."""
    enrol()
    first = load(start({"weight": gaussian(64, 64)}))["weight"]
    for number in range(1, 7):
        assert "warning" not in move_all(number, 0.01).stderr
        moved = load(f"round{number}.pbuf")["weight"] - first
        assert np.abs(moved - number * 0.01).max() < 0.0025


@pytest.mark.parametrize("at_first", [0, 1e-4])
def test_a_leap_is_announced_and_made_up(at_first):
    enrol()
    first = load(start({"weight": gaussian(64, 64)}))["weight"]
    move_all(1, at_first)
    assert "tensor 'weight' changed far more" in move_all(2, 0.01).stderr
    assert "warning" not in move_all(3, 0.01).stderr
    assert np.abs(load("round3.pbuf")["weight"] - first - 0.02).max() < 0.0025


def test_tensors_of_several_chunks_keep_to_bits():
    model = {"big": gaussian(500, 600), "long": gaussian(CHUNK + 5, seed=1)}
    enrol()
    start(model)
    assert play(1) < 1e-3
    assert play(2) < 0.1
    assert Path("a.pbuf").stat().st_size <= sum(values.size for values in model.values())


def test_an_upload_looks_uniform_even_if_nothing_changed():
    model = {"w": np.zeros((256, 512), np.float32)}
    enrol()
    start(model)
    uploads = [upload(site, model, "round0.pbuf", 1) for site in SITES]
    words = [decoder.decode(path)["fx.masked.words"] for path in uploads]
    for noise in *words, words[0] - words[1], words[0] + words[1]:
        for lane in range(4):  # A word's high bytes would be the first to show.
            counts = np.bincount(noise[lane::4], minlength=256)
            assert (
                np.sum((counts - counts.mean()) ** 2) / counts.mean() < 420
            )  # 255, give or take 23.
    serve(uploads, "round0.pbuf", "round1.pbuf")
    assert_identical(load("round1.pbuf"), model)


def test_batch_norm_counters_and_codes():
    def model(seed, steps):
        return {
            "conv.weight": gaussian(16, 32) + gaussian(16, 32, seed=seed) / 20,
            "bn.running_mean": 100 * gaussian(16, seed=seed),
            "bn.running_var": np.float32(np.logspace(-6, 3, 16) * (1 + seed % 3)),
            "bn.num_batches_tracked": np.array(steps, np.int64),
            "position_ids": np.arange(12),
        }

    enrol()
    start(model(0, 0) | {"bn.running_var": np.ones(16, np.float32)})
    for number in 1, 2:
        base, to = f"round{number - 1}.pbuf", f"round{number}.pbuf"
        models = [model(3 * number + i, 1000 * number + 10 * i) for i in range(3)]
        settings, weights = "roster=roster,bits=2", [1, 2, 7]
        rows = zip(SITES, models, weights)
        serve([upload(site, own, base, number, w, settings) for site, own, w in rows], base, to)
        got, exact = load(to), mean(models, weights)
        assert got["bn.num_batches_tracked"] == 1000 * number + 16
        assert got["bn.num_batches_tracked"].dtype == np.int64
        assert list(got["position_ids"]) == list(range(12))
        np.testing.assert_allclose(got["bn.running_mean"], exact["bn.running_mean"], atol=1e-4)
        np.testing.assert_allclose(got["bn.running_var"], exact["bn.running_var"], rtol=1e-2)


def test_an_average_of_16_bit_models_is_not_rounded_away():
    first = {"w": np.ones((32, 32), dtype_named("F16"))}
    enrol()
    start(first)
    models = [first, first, {"w": np.nextafter(first["w"], 2)}]
    uploads = [upload(site, model, "round0.pbuf", 1) for site, model in zip(SITES, models)]
    serve(uploads, "round0.pbuf", "round1.pbuf")
    np.testing.assert_allclose(load("round1.pbuf")["w"] - 1, 2**-10 / 3, rtol=0.01)


def test_an_abandoned_round_leaves_no_trace():
    enrol()
    start()
    play(1)
    play(2)
    wild = {name: values + 1 for name, values in load("round2.pbuf").items()}
    upload("a", wild, "round2.pbuf", 3)  # Nearly all of it is clamped, and would be owed.
    uploads, exact = train_all("round2.pbuf", 4)
    serve(uploads, "round2.pbuf", "round4.pbuf")
    assert fx_json("model", "inspect", "round4.pbuf", "--json")["round"] == 4
    assert error(load("round4.pbuf"), exact, load("round2.pbuf")) < 0.1
    assert play(5) < 0.1


def test_the_run_goes_on_with_another_roster():
    enrol("abcd")
    start()
    play(1, sites="abcd")
    play(2, sites="abcd")
    enrol("abe")
    assert play(3, sites="abe") < 0.1
    assert play(4, sites="abe") < 0.1


def test_an_optimizer_steps_from_the_sum_and_a_repeat_does_no_harm():
    enrol()
    start()
    for number in 1, 2:
        base = f"round{number - 1}.pbuf"
        uploads, _ = train_all(base, number)
        serve(uploads, base, "mean.pbuf")
        step = "--optimizer", "sgd", "--momentum", 0.9, "--round", number, "--state"
        serve(["mean.pbuf"], base, "expected.pbuf", *step, "plain.state", "--pipeline", "zstd")
        for _ in range(2):
            serve(uploads, base, f"round{number}.pbuf", *step, "masked.state")
            assert_identical(load(f"round{number}.pbuf"), load("expected.pbuf"))
        assert map_of(f"round{number}.pbuf") == map_of("mean.pbuf") is not None


def test_coded_downloads_and_the_history_keep_the_map():
    model = {"w": gaussian(300, 400), "b": gaussian(300, seed=1)}
    enrol()
    fx("history", "add", start(model))
    coded = "--pipeline", "quantize:bits=1", "--residual", "lost"
    owed = model["w"].astype(np.float64)
    for number in 1, 2, 3:
        uploads, _ = train_all("@last", number, settings="roster=roster,bits=2")
        assert number == 1 or Path("a.pbuf").stat().st_size < model["w"].nbytes / 15
        serve(uploads, "@last", "sum.pbuf")
        owed += load("sum.pbuf")["w"] - load("@last")["w"]
        serve(uploads, "@last", "down.pbuf", *coded)
        fx("history", "add", "down.pbuf")
        assert map_of("@last") == map_of("down.pbuf") == map_of("sum.pbuf") is not None
    assert error(load("@last"), {"w": owed}, model) < 0.5  # One bit alone would lose half.


def test_the_map_follows_its_sum_and_nothing_else():
    enrol()
    start()
    play(1)
    play(2)
    own = map_of("round2.pbuf")
    assert own and own != map_of("round1.pbuf")
    for spec in "zstd", "quantize:bits=2":
        against = "--base", "round1.pbuf", "--force"
        fx("model", "pack", "-i", "round2.pbuf", "-o", "d.pbuf", "--pipeline", spec, *against)
        fx("model", "save", "-i", "d.pbuf", "-o", "whole.pbuf", *against)
        assert map_of("d.pbuf") == map_of("whole.pbuf") == own
    for name in "m.safetensors", "m.pt", "m.npz":
        assert not fx("model", "save", "-i", "round2.pbuf", "-o", name).stderr
        assert b"fx.map" not in Path(name).read_bytes()
    fx("model", "pack", "-i", "m.pt", "-o", "trained.pbuf", "--base", "round2.pbuf")
    serve(["round2.pbuf"], "round1.pbuf", "plain.pbuf", "--pipeline", "zstd")
    assert map_of("trained.pbuf") is map_of("plain.pbuf") is None


@pytest.mark.parametrize("into", [(), ("--into", "first.safetensors")])
def test_an_output_with_no_place_for_the_map(into):
    enrol()
    uploads, exact = train_all(start(), 1)
    result = serve(uploads, "round0.pbuf", "next.safetensors", *into)
    assert "has no place for the map" in result.stderr
    assert map_of("next.safetensors") is None
    assert error(load("next.safetensors"), exact, first_model()) < 1e-3


def test_uploads_that_are_encrypted_too():
    enrol()
    key = new_key()
    settings = f"roster=roster+encrypted:key_file={key}"
    uploads, exact = train_all(start(), 1, settings=settings)
    assert fx_json("model", "inspect", "a.pbuf", "--json")["masked"] == {}
    assert fx_json("model", "inspect", "a.pbuf", "--json", "--key-file", key)["masked"]["bits"] == 8
    serve(uploads, "round0.pbuf", "round1.pbuf", "--key-file", key)
    assert map_of("round1.pbuf", "--key-file", key)
    assert error(load("round1.pbuf", "--key-file", key), exact, first_model()) < 1e-3


def test_a_plan_that_masks_gives_the_sum_its_exact_form():
    enrol()
    uploads, exact = train_all(start(), 1)
    write_plan("{template: fx_pipelines.MaskedPipeline, settings: {roster: roster}}")
    serve(uploads, "round0.pbuf", "round1.pbuf")
    assert map_of("round1.pbuf")
    assert error(load("round1.pbuf"), exact, first_model()) < 1e-3
