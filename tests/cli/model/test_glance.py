"""A large model on a terminal: `inspect` and `diff` fold it, and `verify` names all its faults."""

import re

import numpy as np
import pytest

from support import fx, fx_json, fx_on_terminal, gaussian, pack, refused, write_safetensors


def resnet50():
    """Its names, with small tensors."""
    rng, model = np.random.default_rng(0), {}

    def unit(conv, norm):
        model[f"{conv}.weight"] = rng.normal(size=(4, 4, 3, 3)).astype("f4")
        for name in ("weight", "bias", "running_mean", "running_var"):
            model[f"{norm}.{name}"] = rng.uniform(1, 2, 4).astype("f4")
        model[f"{norm}.num_batches_tracked"] = np.array(1000)

    unit("conv1", "bn1")
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        unit(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1")
        for block in range(blocks):
            for i in (1, 2, 3):
                unit(f"layer{stage}.{block}.conv{i}", f"layer{stage}.{block}.bn{i}")
    return model | {"fc.weight": gaussian(10, 4), "fc.bias": gaussian(10)}


def screen_of(*args, status=0, locale="C.UTF-8"):
    ended, screen = fx_on_terminal("model", *args, env={"LC_ALL": locale, "NO_COLOR": "1"})
    assert ended == status, screen
    assert max(map(len, screen.splitlines())) <= 80
    return screen


def table_of(text, title):
    rows = re.search(rf"^{title} .*?\n(.*?)(\n\n|\Z)", text, re.M | re.S)[1]
    return {row.split()[0]: row.split()[1:] for row in rows.splitlines()}


@pytest.mark.parametrize("options", [[], ["--stats"]])
def test_resnet_fits_a_screen(options):
    model = resnet50()
    for path in (write_safetensors("m.safetensors", model), pack(model, "quantize:bits=4")):
        screen = screen_of("inspect", path, *options)
        assert len(screen.splitlines()) <= 40 and "layer3.{0..5}" in screen
        assert all(name in screen_of("inspect", path, "--all") for name in list(model)[:6])
        piped = fx("model", "inspect", path, *options, env={"COLUMNS": "200"}).stdout
        assert set(table_of(piped, "tensor")) == set(model)


def test_a_row_has_the_totals_of_its_blocks():
    model = resnet50()
    path = write_safetensors("m.safetensors", model)
    stage = {name: t for name, t in model.items() if name.startswith("layer1.")}
    row = table_of(fx("model", "inspect", path, "--depth", 2).stdout, "layer")["layer1.{0..2}"]
    assert row[0][1:] == "3" and row[1] == str(len(stage))
    assert f"{sum(t.nbytes for t in stage.values()) / 1024:.2f}" in row

    weights = np.concatenate(
        [t.ravel() for n, t in stage.items() if n.endswith(("weight", "bias"))]
    )
    rows = table_of(fx("model", "inspect", path, "--depth", 2, "--stats").stdout, "layer")
    expected = [weights.min(), weights.max(), weights.mean(), weights.std()]
    assert list(map(float, rows["layer1.{0..2}"][-8:-4])) == pytest.approx(expected, rel=0.01)


def test_choosing_and_sorting():
    model = {"b.10": gaussian(3), "b.9": gaussian(2), "a": gaussian(1), "c": gaussian(9)}
    path = write_safetensors("m.safetensors", model)
    for options, names in [
        (["--sort", "name"], "a b.9 b.10 c"),
        (["--sort", "size", "--exclude", "a"], "c b.10 b.9"),
        (["--include", "b.*", "--exclude", "*0"], "b.9"),
    ]:
        listed = fx_json("model", "inspect", path, "--json", "--stats", *options)["tensors"]
        assert [(t["name"], t["max"]) for t in listed] == [
            (name, pytest.approx(model[name].max())) for name in names.split()
        ]
        assert list(table_of(screen_of("inspect", path, *options), "tensor")) == names.split()
    refused("model", "inspect", path, "--include", "z", saying="leave no tensor")
    refused("model", "inspect", path, "--all", "--depth", 1, saying="--depth", status=2)


@pytest.mark.parametrize(
    ("pattern", "label"),
    [
        ("arr_{}", "arr_{0..19999}"),
        ("conv{}_bn/gamma", "conv{0..19999}_bn/gamma"),
        ("h.{}", "h.{0..19999}"),
        ("%s\x1b[2J\u00e9..{}./", "{0..19999}"),
    ],
)
def test_many_names_of_any_kind_take_a_row(pattern, label):
    one = gaussian(1)
    path = write_safetensors("m.safetensors", {pattern.format(i): one for i in range(20000)})
    screen = screen_of("inspect", path, locale="C")
    assert label in screen and "x20000" in screen and len(screen.splitlines()) < 15
    assert screen.isascii() and "\x1b" not in screen


def test_diff_leads_with_weights_and_draws_the_layers():
    old = resnet50()
    new = {name: t * np.array(9 if t.ndim == 0 else 1.01, t.dtype) for name, t in old.items()}
    new["layer3.4.conv2.weight"] = old["layer3.4.conv2.weight"] * np.float32(1.5)
    sides = write_safetensors("a.safetensors", old), write_safetensors("b.safetensors", new)
    screen = screen_of("diff", *sides, status=1, locale="C")
    assert screen.splitlines()[1].startswith("layer3.4.conv2.weight")
    assert "num_batches" not in screen and "53 counters" in screen
    assert len(screen.splitlines()) <= 40
    bars = table_of(screen, "layer")
    assert bars["layer3.4"][1] == "#" * 24 and bars["layer3.5"][0] == "1.0%"

    piped = fx("model", "diff", *sides, status=1).stdout
    assert len(table_of(piped, "tensor")) == len(old) and "num_batches" in piped.splitlines()[1]
    assert len(screen_of("diff", *sides, "--all", status=1).splitlines()) > len(old)
    assert fx_json("model", "diff", *sides, "--include", "fc.*", "--max-error", 1, "--json")[
        "accepted"
    ]


def test_verify_names_every_damaged_tensor():
    model = {name: gaussian(5000) for name in "abcde"}
    path = pack(model, "zstd")
    data = bytearray(path.read_bytes())
    for tenths in (1, 5, 9):
        data[len(data) * tenths // 10] ^= 1
    path.write_bytes(data)
    for name in "ace":
        model[name] = np.full(3, np.nan, "f4")
    for bad in (path, write_safetensors("nan.safetensors", model)):
        errors = fx("model", "verify", bad, status=1).stderr
        assert re.findall(r"tensor '(.)'", errors) == list("ace") and "3 of 5 tensors" in errors
        assert fx_json("model", "verify", bad, "--json", status=1)["damaged"] == list("ace")
