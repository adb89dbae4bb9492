"""Adding rounds to the history, naming them as @N, listing them and pruning them."""

import json

import numpy as np
import pytest

from support import (
    assert_identical,
    every_dtype,
    files_here,
    fingerprint_of,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    pack,
    refused,
    write_plan,
    write_safetensors,
)
from support.history import FOLDER, write_log


def model(number):
    return {"w": gaussian(4000) + gaussian(4000, seed=number + 1) / 1000}


def add(number, tensors=None, **metrics):
    path = write_safetensors("new.safetensors", tensors or model(number))
    figures = [f"--metric={name}={value}" for name, value in metrics.items()]
    return fx("history", "add", path, "--round", number, *figures).stdout


def listed(*options):
    lines = fx("history", "list", "--json", *options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def names():
    return [each["name"] for each in listed()]


def best(*options):
    return [each["name"] for each in listed(*options) if each["best"]]


def test_rounds_come_back_exactly():
    said = [add(number) for number in range(10)]
    assert "whole" in said[0] and "difference from round 0" in said[1]
    add(10, every_dtype())
    for number in range(10):
        assert_identical(load(f"@{number}"), model(number))
    assert_identical(load("@10"), every_dtype())


def test_the_same_model_again_only_adds_metrics():
    add(3, loss=2)
    assert "already" in add(3, accuracy=0.5)
    [only] = listed()
    assert only["metrics"] == {"loss": 2, "accuracy": 0.5}
    assert only["fingerprint"] == fingerprint_of("new.safetensors")
    assert only["size"] == next(FOLDER.glob("*.pbuf")).stat().st_size


def test_every_model_command_takes_a_round():
    add(0)
    add(1)
    assert fx_json("model", "inspect", "@1", "--json")["round"] == 1
    fx("model", "verify", "@1")
    fx("model", "diff", "@1", "new.safetensors")
    fx("model", "diff", "@0", "@1", status=1)
    assert "zstd" in fx("model", "tune", "@1").stdout
    hashes = fx("model", "hash", "@1", "new.safetensors").stdout.split()
    assert hashes[0] == hashes[2]
    fx("model", "pack", "-i", "@1", "--base", "@0", "-o", "step.pbuf", "--pipeline", "zstd")
    assert_identical(load("step.pbuf"), model(1))
    fx("model", "aggregate", "@0", "@1", "--round", 2, "-o", "mean.safetensors")
    mean = (model(0)["w"].astype("f8") + model(1)["w"]) / 2
    np.testing.assert_allclose(load("mean.safetensors")["w"], mean, rtol=1e-6)
    refused("model", "inspect", "@2", saying="no round 2")


def test_a_lossy_difference_stays_tiny():
    add(0)
    step = pack(model(1), "quantize:bits=2", "--base", "@0")
    fx("history", "add", step, "--round", 1)
    assert listed()[1]["size"] < 1.1 * step.stat().st_size
    assert_identical(load("@1"), load(step))


def test_runs_of_one_round_are_told_apart():
    add(4, accuracy=0.8)
    add(5, accuracy=0.7)
    add(4, model(9), accuracy=0.2)
    assert names() == ["@4.1", "@5", "@4.2"]
    assert "The best is @4.1, with the highest accuracy." in fx("history", "list").stdout
    assert_identical(load("@4.1"), model(4))
    assert_identical(load("@4"), model(9))


def test_an_earlier_run_gains_metrics_where_it_stands():
    add(4)
    add(4, model(9))
    fx("history", "add", "@4.1", "--metric", "dice=0.5")
    assert [each["metrics"] for each in listed()] == [{"dice": 0.5}, {}]


def test_an_encrypted_round_is_listed_without_a_key_or_a_fingerprint():
    key, packed = new_key(), "secret.pbuf"
    pack(model(0), "encrypted", "--key-file", key, to=packed)
    fx("history", "add", packed, "--key-file", key)
    assert [each["fingerprint"] for each in listed()] == [None]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [(name, ["@1"]) for name in ("accuracy", "val/Dice", "top5_acc", "mIoU", "F1")]
    + [(name, ["@0"]) for name in ("loss", "DiceLoss", "val_MAE", "error-rate")]
    + [(name, []) for name in ("drift", "glossary", "accumulated")],
)
def test_the_direction_is_guessed_from_the_name(name, wanted):
    write_log([{name: value} for value in (1, 3, 2, 3)])
    assert best() == wanted


def test_the_metric_that_decides_can_be_named():
    write_log(
        [
            {"train_accuracy": 9, "loss": 5, "accuracy": 1, "drift": 2},
            {"train_accuracy": 1, "loss": 4, "accuracy": 2, "drift": 1},
            {"train_accuracy": 1, "loss": 3, "accuracy": 1, "drift": 3},
        ]
    )
    assert listed()[1]["best"] == {"metric": "accuracy", "lower_is_better": False}
    assert best("--best", "loss") == ["@2"]
    assert best("--best", "loss", "--higher-is-better") == ["@0"]
    assert best("--best", "drift", "--lower-is-better") == ["@1"]
    refused("history", "list", "--best", "drift", saying="--lower-is-better", status=2)
    refused("history", "list", "--best", "los", saying="loss, accuracy")
    refused("history", "list", "--lower-is-better", saying="--best", status=2)


def test_the_table_and_its_curves():
    write_log([{"accuracy": value} for value in range(8)])
    text = fx("history", "list").stdout
    assert "▁▂▃▄▅▆▇█" in text
    assert [line.split()[0] for line in text.splitlines() if "* best" in line] == ["@7"]
    plain = fx("history", "list", env={"LC_ALL": "C"}).stdout
    assert plain.isascii() and "_.:-=+*#" in plain


def test_odd_metrics_stay_text():
    odd = {'\x1b[2J"': 1, **{f"m{i}": i for i in range(20)}}
    write_log([{**odd, "loss": value} for value in (1.7e308, -1.7e308)])
    text = fx("history", "list").stdout
    assert "\x1b" not in text and "loss" in text.splitlines()[0]
    assert listed()[1]["metrics"] == {**odd, "loss": -1.7e308}


def test_an_empty_history():
    assert listed() == []
    assert "no rounds" in fx("history", "list").stdout
    refused("history", "prune", "--keep", 1, saying="no rounds")
    assert not FOLDER.exists()


def test_prune_keeps_the_last_the_best_and_what_they_need():
    write_plan()
    for number in range(11):
        add(number, accuracy=-abs(number - 2))
    before = files_here()
    assert "Would remove 5 rounds" in fx("history", "prune", "--keep", 2, "--dry-run").stdout
    assert files_here() == before
    said = " ".join(fx("history", "prune", "--keep", 2).stdout.split())
    assert "@1 needed by @2 @2 highest accuracy @8 needed by @9 @9 recent" in said
    kept = [each["round"] for each in listed()]
    assert kept == [0, 1, 2, 8, 9, 10] and len([*FOLDER.glob("*.pbuf")]) == len(kept)
    for number in kept:
        assert_identical(load(f"@{number}"), model(number))
    refused("model", "inspect", "@5", saying="pruned")


def test_prune_keeps_the_best_of_every_metric_and_label():
    rounds = [{"loss": 1}, {"loss": 2}, {"dice": 1}, {"dice": 2}]
    rounds += [{"drift": 1}, {"drift": 2}, {"drift": 3}, {}, {}, {}]
    write_log(rounds, labels={7: "best", 8: "init"})
    fx("history", "prune", "--keep", 1)
    assert names() == ["@0", "@1", "@2", "@3", "@4", "@6", "@7", "@9"]  # Dice may be a loss.
    fx("history", "prune", "--keep", 1, "--best", "dice", "--lower-is-better")
    assert names() == ["@0", "@1", "@2", "@4", "@6", "@7", "@9"]


def test_an_interrupted_prune_is_finished():
    for number in range(3):
        add(number, {f"w{number}": gaussian(100 * 4**number)})
    before = files_here()
    fx("history", "prune", "--keep", 1)
    after = files_here()
    assert len(after) == len(before) - 2
    for path in before.keys() - after.keys():
        path.write_bytes(before[path])
    fx("history", "prune", "--keep", 1)
    assert files_here() == after


def test_a_damaged_log_is_listed_but_not_pruned():
    log = write_log([{"loss": value} for value in (1, 2, 3)])
    log.write_text(log.read_text().replace("loss=1", "loss=7"))
    result = fx("history", "list", status=1)
    assert "damaged at line 1" in result.stderr
    assert [f"@{number}" in result.stdout for number in range(3)] == [False, True, True]
    refused("history", "prune", "--keep", 1, saying="damaged at line 1")
