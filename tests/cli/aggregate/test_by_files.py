"""A round by files is the same commands every time, and any of them may be run again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support import (
    files_here,
    fx,
    fx_json,
    gaussian,
    load,
    refused,
    snr_db,
    write_safetensors,
)

LOSSY = ("--base", "@last", "--pipeline", "quantize:bits=1", "--force")
SERVE = ("model", "aggregate", "a.pbuf", "b.pbuf", "-o", "down.pbuf", *LOSSY, "--residual", "lost")
MOMENTUM = ("--optimizer", "sgd", "--momentum", 0.5, "--state", "moments")


@pytest.fixture(autouse=True)
def first_model():
    fx("history", "add", write_safetensors("first.safetensors", {"w": gaussian(64, 64)}))


def values(path):
    return load(path)["w"].astype(np.float64)


def round_of(path):
    return fx_json("model", "inspect", path, "--json")["round"]


def train(site, seed):
    update = 1e-3 * (gaussian(64, 64, seed=1000) + gaussian(64, 64, seed=seed))
    return write_safetensors(f"{site}.safetensors", {"w": load("@last")["w"] + update})


def packing(site):
    files = ("-i", f"{site}.safetensors", "-o", f"{site}.pbuf", "--residual", f"{site}.lost")
    return "model", "pack", *files, *LOSSY


def upload(number):
    """Returns the average of what the server gets."""
    for index, site in enumerate("ab"):
        train(site, 2 * number + index)
        fx(*packing(site))
    return (values("a.pbuf") + values("b.pbuf")) / 2


def play(number, *options):
    upload(number)
    fx(*SERVE, *options)
    fx("history", "add", "down.pbuf")


def test_last_is_the_newest_round_and_numbers_follow_from_it():
    for number in (1, 2, 3):
        play(number)
        assert round_of("a.pbuf") == round_of("down.pbuf") == round_of("@last") == number
        fx("model", "diff", "@last", f"@{number}")
    fx("history", "add", "first.safetensors", "--round", 2)  # The run went back.
    fx("model", "diff", "@last", "first.safetensors")


def test_last_needs_a_round():
    shutil.rmtree("local_state")
    refused("model", "hash", "@last", saying="has no round yet")


def test_last_is_not_guessed_if_the_newest_line_is_damaged():
    play(1)
    (log,) = (path for path in Path("local_state/history").iterdir() if "log" in path.name)
    log.write_text(log.read_text().replace("round=1", "round=?"))
    refused("model", "hash", "@last", saying="damaged")


def test_the_round_follows_from_a_base_that_only_the_uploads_name():
    upload(1)
    fx("model", "aggregate", "a.pbuf", "b.pbuf", "-o", "next.pbuf", "--pipeline", "zstd")
    assert round_of("next.pbuf") == 1


def test_whole_models_of_a_later_round_keep_their_count():
    fx("model", "pack", "-i", train("a", 1), "-o", "a.pbuf", "--round", 4)
    fx("model", "pack", "-i", "@last", "-o", "g.pbuf")
    for _ in range(2):
        in_place = ("--base", "g.pbuf", "-o", "g.pbuf", "--force", *MOMENTUM)
        assert "step 1" in fx("model", "aggregate", "a.pbuf", *in_place).stdout
        assert round_of("g.pbuf") == 5


def test_a_lossy_pipeline_gives_the_difference():
    base, average = values("@last"), upload(1)
    fx("model", "aggregate", "a.pbuf", "b.pbuf", "-o", "down.pbuf", *LOSSY)
    assert snr_db(average - base, values("down.pbuf") - base) > 3


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_the_residual_keeps_all_that_the_steps_lost(momentum):
    """An optimizer steps from what was decoded, so nothing else makes up for the loss."""
    meant, moment = values("@last"), 0
    for number in range(1, 5):
        moment = momentum * moment + upload(number) - values("@last")
        meant += moment
        fx(*SERVE, *(MOMENTUM if momentum else ()))
        fx("history", "add", "down.pbuf")
    lost = load("lost")["after/residual/w"]
    assert np.abs(lost).max() > 1e-4
    np.testing.assert_allclose(values("@last") + lost, meant, atol=2e-6, rtol=0)


def test_a_site_that_trains_again_forgets_its_first_try():
    play(1)
    kept = Path("a.lost").read_bytes()
    train("a", 7)
    fx(*packing("a"))
    right = files_here()
    Path("a.lost").write_bytes(kept)
    for seed in (8, 7):
        train("a", seed)
        fx(*packing("a"))
    assert files_here() == right


@pytest.mark.parametrize("committed", [(), ("moments",), ("moments", "lost")])
def test_the_server_recovers_wherever_it_was_stopped(committed):
    play(1, *MOMENTUM)
    upload(2)
    before = files_here()
    fx(*SERVE, *MOMENTUM)
    right = files_here()
    for name in {"moments", "lost", "down.pbuf"} - set(committed):
        Path(name).write_bytes(before[Path(name)])
    fx(*SERVE, *MOMENTUM)
    assert files_here() == right


def test_a_late_site_joins_a_round_that_is_aggregated_again():
    upload(1)
    fx(*SERVE, *MOMENTUM)
    right = files_here()
    fx(*(word for word in SERVE if word != "b.pbuf"), *MOMENTUM)
    fx(*SERVE, *MOMENTUM)
    assert files_here() == right


def test_a_stale_upload_is_refused():
    play(1)
    refused(*SERVE, saying=["wrong base", "'a.pbuf'", "round 0"])
    train("a", 9)
    fx(*packing("a"))
    refused(*SERVE, saying=["wrong base", "'b.pbuf'", "round 0"])


def test_last_rounds_training_is_not_sent_again():
    play(1)
    refused(*packing("a"), saying="still that of round 1")


def test_last_rounds_whole_models_take_no_second_step():
    command = ("model", "aggregate", train("a", 1), train("b", 2), *SERVE[4:])
    fx(*command)
    fx("history", "add", "down.pbuf")
    refused(*command, saying="still that of round 1")


def test_rounds_of_the_history_are_no_uploads():
    for number in (1, 2):
        play(number)
    fx("model", "aggregate", "@1", "@2", "--base", "@0", "--round", 3, "-o", "mean.npz")
    np.testing.assert_allclose(values("mean.npz"), (values("@1") + values("@2")) / 2, atol=1e-6)


@pytest.mark.parametrize("template", ["quantize", "kc"])
def test_a_lossy_plan_leaves_the_average_exact(template):
    fx("workspace", "create", "--prefix", "w", "--template", template, "--openfl", "1.7")
    sites = train("a", 1), train("b", 2)
    fx("model", "aggregate", *sites, "-o", "exact.npz")
    said = fx("model", "aggregate", *sites, "-p", "w", "-o", "next.pbuf").stderr
    assert "'next.pbuf' is exact" in said
    fx("model", "diff", "exact.npz", "next.pbuf")


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (("--pipeline", "quantize:bits=4"), "buries the round's update"),
        (("--base", "@last", "--residual", "lost"), "does not start with it"),
        ((*LOSSY, *MOMENTUM, "--residual", "moments"), "also the state"),
    ],
)
def test_what_cannot_go_down_is_refused(options, saying):
    upload(1)
    refused(*SERVE[:6], *options, saying=saying, status=2)


def test_whole_models_do_not_go_down_lossy_without_a_base():
    command = "model", "aggregate", train("a", 1), train("b", 2), "-o", "down.pbuf"
    refused(*command, "--pipeline", "quantize:bits=4", saying=["buries", "model pack"], status=2)


@pytest.mark.parametrize("options", [(), MOMENTUM])
@pytest.mark.parametrize("fault", [np.nan, 1e6])
def test_a_skipped_site_leaves_no_trace_in_the_residual(
    fault, options, tmp_path_factory, monkeypatch
):
    play(1, *options)
    upload(2)
    write_safetensors("bad.safetensors", {"w": load("@last")["w"] + fault * gaussian(64, 64)})
    twin = shutil.copytree(".", tmp_path_factory.mktemp("twin") / "run", symlinks=True)
    fx(*SERVE[:2], "bad.safetensors", *SERVE[2:], *options, "--bad-sites", "skip")
    fx("history", "add", "down.pbuf")
    play(3, *options)
    after_skip = values("@last")

    monkeypatch.chdir(twin)
    fx(*SERVE, *options)
    fx("history", "add", "down.pbuf")
    play(3, *options)
    np.testing.assert_array_equal(values("@last"), after_skip)
