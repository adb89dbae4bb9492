"""`fx model inspect` and `fx model verify`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    EXAMPLE,
    every_dtype,
    flip_the_middle_bit,
    fx,
    fx_json,
    fx_on_terminal,
    gaussian,
    new_key,
    pack,
    proto,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)


def tensors_of(path, *options):
    report = fx_json("model", "inspect", path, "--json", *options)
    return {tensor["name"]: tensor for tensor in report["tensors"]}


def test_index_needs_no_key():
    path = pack(small_model(), "quantize:bits=4+encrypted", "--key-file", new_key(), "--round", 7)
    key_id = Path("model.key").read_text().split(":")[1]
    report = fx_json("model", "inspect", path, "--json")
    assert report["pipeline"] == {
        "name": "quantize+encrypted",
        "spec": "quantize:bits=4+encrypted",
        "lossy": True,
        "encrypted": True,
        "settings": {"bits": 4},
        "key_ids": [key_id],
    }
    assert (report["round"], report["size"]) == (7, path.stat().st_size)
    assert report["parameters"] == sum(array.size for array in small_model().values())
    assert [t["shape"] for t in report["tensors"]] == [[8, 3, 3, 3], [40, 70], [40]]
    assert key_id in fx("model", "inspect", path).stdout
    refused("model", "inspect", path, "--stats", saying="no key was given")


def test_statistics_match_numpy():
    odd = gaussian(3000)
    odd[[1, 5, 2999]], odd[7], odd[100:140] = np.nan, -np.inf, 0
    tensors = {
        "long": gaussian(2 * CHUNK + 5),
        "far from zero": gaussian(5001).astype("f8") + 1e9,
        "odd": odd,
        "half": gaussian(77).astype("f2"),
        "counts": np.arange(-5, 900),
        "flags": np.array([True, False, True]),
        "scalar": np.array(3, "f4"),
    }
    got = tensors_of(pack(tensors, "zstd"), "--stats")
    for name, array in tensors.items():
        finite = array[np.isfinite(array)].astype("f8")
        assert (got[name]["min"], got[name]["max"]) == (finite.min(), finite.max())
        assert got[name]["mean"] == pytest.approx(finite.mean(), rel=1e-9)
        assert got[name]["std"] == pytest.approx(finite.std(), rel=1e-6)
        assert got[name]["zeros"] == np.sum(array == 0)
        assert got[name]["nonfinite"] == array.size - finite.size


@pytest.mark.parametrize("scale", [1e-308, 1e-200, 1e200, 1e308])
def test_statistics_hold_at_any_scale(scale):
    values = np.sin(np.arange(CHUNK + 5.0)) * 1.5 + 0.25
    got = tensors_of(write_safetensors("w.safetensors", {"w": values * scale}), "--stats")["w"]
    assert got["mean"] / scale == pytest.approx(values.mean())
    assert got["std"] / scale == pytest.approx(values.std())


def test_statistics_of_nothing_are_null():
    path = pack({"empty": gaussian(0, 3), "nan": np.full(4, np.nan, "f4")}, "none")
    for tensor in tensors_of(path, "--stats").values():
        assert [tensor[key] for key in ("min", "max", "mean", "std")] == [None] * 4
    assert "4 NaN" in fx("model", "inspect", path, "--stats", "--histogram", "nan").stdout


def test_every_dtype_has_statistics():
    path = write_safetensors("all.safetensors", every_dtype())
    table = fx("model", "inspect", path, "--stats").stdout
    assert all(f"\n{name} " in table for name in every_dtype())


def test_histogram_matches_numpy():
    values = gaussian(CHUNK + 9)
    path = pack({"fc.weight": values}, "none")
    got = tensors_of(path, "--histogram", "fc.weight")["fc.weight"]["histogram"]
    assert got == np.histogram(values.astype("f8"), len(got))[0].tolist()
    assert f"{max(got):,}" in fx("model", "inspect", path, "--histogram", "fc.weight").stdout
    refused("model", "inspect", path, "--histogram", "fc.wieght", saying="mean 'fc.weight'")


def test_workspace_is_shown_side_by_side():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    os.remove("save/last.pbuf")
    lines = [line.split() for line in fx("model", "inspect").stdout.splitlines()]
    assert lines[:2] == [
        ["init", "best", "last"],
        ["file", "save/init.pbuf", "save/best.pbuf", "-"],
    ]
    assert ["round", "0", "2"] in lines
    reports = map(json.loads, fx("model", "inspect", "--json").stdout.splitlines())
    assert [report["path"] for report in reports] == ["save/init.pbuf", "save/best.pbuf"]


def test_no_model_outside_a_workspace():
    refused("model", "inspect", saying="no model is named", status=2)


def test_one_bad_file_does_not_hide_the_rest():
    result = fx("model", "inspect", "missing.pbuf", pack(small_model(), "none"), status=1)
    assert "missing.pbuf" in result.stderr and "fc.weight" in result.stdout


def test_tensor_over_openfl_message_limit():
    size = (1 << 30) + 4
    path = write_safetensors("huge.safetensors", {})
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode())
    os.truncate(path, path.stat().st_size + size)
    assert "over 1 GiB" in fx("model", "inspect", path).stderr


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_terminal_gets_safe_text_that_fits(columns, locale):
    tensors = {"a\x1b[2Jb": gaussian(5), "gewicht.é": gaussian(9), "long." * 30: gaussian(30, 2)}
    path, env = pack(tensors, "zstd"), {"LC_ALL": locale, "NO_COLOR": "1"}
    for options in ([], ["--stats"], ["--histogram", "gewicht.é"]):
        status, screen = fx_on_terminal(
            "model", "inspect", path, *options, columns=columns, env=env
        )
        assert status == 0 and "\x1b" not in screen
        assert max(map(len, screen.splitlines())) <= columns
        assert screen.isascii() or locale != "C"


def test_verify_names_the_tensor_and_the_byte():
    path = pack(small_model(), "zstd")
    assert "matches its checksum" in fx("model", "verify", path).stdout
    flip_the_middle_bit(path)
    refused("model", "verify", path, saying=["tensor 'fc.weight'", "at byte"])
    report = fx_json("model", "verify", path, "--json", status=1)
    assert not report["ok"] and "fc.weight" in report["error"]


def test_a_gap_among_the_tensors_is_no_cut():
    model = proto.plain_model(small_model())
    proto.write("whole.pbuf", model)
    del model.tensors[0]
    proto.write("part.pbuf", model)
    said = refused("model", "verify", "part.pbuf", "--like", "whole.pbuf", saying="lacks").stderr
    assert "cut short" not in said and "ends at" not in said


def test_verify_sees_a_cut_between_tensors():
    write_plan()
    model = proto.plain_model(small_model())
    proto.write("save/init.pbuf", model)
    del model.tensors[-1]
    proto.write("save/best.pbuf", model)
    refused("model", "verify", saying=["save/best.pbuf", "lacks the tensor 'fc.bias'", "byte"])
    os.rename("save/init.pbuf", "whole.pbuf")
    assert "would not show" in fx("model", "verify", "best").stdout
    refused("model", "verify", "best", "--like", "whole.pbuf", saying="lacks the tensor")


def test_verify_holds_a_file_to_the_plan():
    path = pack(small_model(), "zstd")
    write_plan("{template: quantize}")
    assert "'quantize', but" in fx("model", "verify", path).stderr
    refused("model", "verify", path, "--strict", saying="packed with 'zstd'")
    write_plan("{template: encrypted}")
    refused("model", "verify", path, saying="is not encrypted")


def test_verify_reports_values_that_are_not_finite():
    path = pack({"w": np.array([1, np.nan, np.inf, np.inf], "f4")}, "zstd")
    assert "1 NaN, 2 infinite" in fx("model", "verify", path, "--allow", "nan").stderr
    report = fx_json("model", "verify", path, "--json", status=1)
    assert report["nonfinite"] == [{"name": "w", "nan": 1, "inf": 2}]
    refused("model", "verify", path, "--allow", "nan", "--strict", saying="not finite")
