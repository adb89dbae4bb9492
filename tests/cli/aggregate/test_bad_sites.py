"""Sites that are not finite, far too large or opposed: refused, skipped or kept."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import files_here, fx, fx_json, read_safetensors, refused, write_safetensors

BASE, OUT, SKIP = ("--base", "base.safetensors"), ("-o", "out.safetensors"), ("--bad-sites", "skip")


def federation(*factors):
    """The command, and the sites' values. Each has a sound update, times its factor."""
    rng = np.random.default_rng(0)
    base, common = rng.normal(0, 0.05, 4096), rng.normal(0, 0.001, 4096)
    sites = [np.float32(base + f * (common + rng.normal(0, 0.0002, 4096))) for f in factors]
    write_safetensors("base.safetensors", {"w": np.float32(base)})
    paths = [write_safetensors(f"{i}.safetensors", {"w": w}) for i, w in enumerate(sites)]
    return ("model", "aggregate", *paths), np.float64(sites)


def result():
    return read_safetensors("out.safetensors")["w"]


def those(field, table):
    return [i for i, site in enumerate(table["sites"]) if site[field]]


def test_all_bad_sites_are_named_and_nothing_is_written():
    run, _ = federation(np.nan, 1, 1000, 1, np.inf, 1, -1)
    before, names = files_here(), [f"'{i}.safetensors'" for i in (0, 2, 4, 6)]
    text = refused(*run, *BASE, *OUT, saying=names).stdout
    marks = ["not-finite", "-", "too-large", "-", "not-finite", "-", "opposed"]
    assert [line.split()[-1] for line in text.splitlines()[-7:]] == marks
    for options in OUT, ["--dry-run"]:
        table = json.loads(refused(*run, *BASE, *options, "--json", saying=names).stdout)
        assert those("refused", table) == [0, 2, 4, 6] and table["path"] is None
        assert table["total_weight"] == table["models"] == 7
    assert files_here() == before


@pytest.mark.parametrize("factor", [np.nan, 1000])
def test_a_pipe_gets_nothing_or_one_model(factor):
    run, sites = federation(1, 1, factor)
    run = *run, *BASE, "--format", "safetensors"
    assert refused(*run, "-o", "-", saying="2.safetensors").stdout == ""
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    fx(*run, *SKIP, "-o", "pipe")
    piped = os.read(reader, 1 << 16)
    os.close(reader)
    fx(*run, *SKIP, *OUT)
    assert piped == Path("out.safetensors").read_bytes()
    assert np.allclose(result(), sites[:2].mean(0), 0, 1e-7)


def test_skipping_leaves_the_weighted_average_of_the_rest():
    run, sites = federation(np.nan, 1, 1000, 1, 1, -1)
    table = fx_json(*run, *BASE, *OUT, *SKIP, "-w", "1,2,3,4,5,6", "--json", "--strict")
    assert (those("skipped", table), table["models"], table["total_weight"]) == ([0, 2, 5], 3, 11)
    assert np.allclose(result(), np.average(sites[[1, 3, 4]], 0, [2, 4, 5]), 0, 1e-7)


def test_without_a_base_only_what_is_not_finite_is_found():
    run, sites = federation(1, np.nan, 1, np.inf)
    refused(*run, *OUT, saying=["'1.safetensors' has NaN", "'3.safetensors' is infinite"])
    assert "is left out" in fx(*run, *OUT, *SKIP).stderr
    assert np.allclose(result(), sites[[0, 2]].mean(0), 0, 1e-7)


def test_the_infinities_of_a_mask_are_nobodys_fault():
    rows = [np.nan, np.nan], [-np.inf, 0.5], [-np.inf, np.inf], [-np.inf, 1.5]
    paths = [
        write_safetensors(f"{i}.safetensors", {"w": np.float32(w)}) for i, w in enumerate(rows)
    ]
    assert those("skipped", fx_json("model", "aggregate", *paths, *OUT, *SKIP, "--json")) == [0, 2]
    assert list(result()) == [-np.inf, 1]


def test_skipping_refuses_where_it_would_have_to_guess():
    refused(*federation(np.nan, np.nan)[0], *OUT, *SKIP, saying="no sound site would be left")
    refused(*federation(1, np.nan)[0], *OUT, *SKIP, "-w", "0,1", saying="no sound site")
    refused(*federation(1, 1000)[0], *BASE, *OUT, *SKIP, saying="of two sites")
    run, sites = federation(1, np.nan)
    fx(*run, *BASE, *OUT, *SKIP)
    assert np.array_equal(result(), sites[0])


def test_keeping_takes_all_but_nan():
    refused(*federation(1, 1, np.nan)[0], *BASE, *OUT, "--bad-sites", "keep", saying="has NaN")
    run, sites = federation(1, 1, 1, 1000, -1)
    assert "far too large" in fx(*run, *BASE, *OUT, "--bad-sites", "keep").stderr
    assert np.allclose(result(), sites.mean(0), 0, 1e-6)


@pytest.mark.parametrize("factor", [np.nan, 1000, -1])
def test_a_site_of_no_weight_stops_nothing(factor):
    run, sites = federation(1, 1, 1, factor)
    fx(*run, *BASE, *OUT, "-w", "1,1,1,0")
    assert np.allclose(result(), sites[:3].mean(0), 0, 1e-7)


def test_a_robust_method_takes_as_many_bad_sites_as_it_withstands():
    run, sites = federation(1, 1, 1, 1, 1000, np.nan)
    fx(*run, *BASE, *OUT, "--method", "median")
    assert np.array_equal(result(), np.median(sites[:5], 0))
    trim = *BASE, *OUT, "--force", "--method", "trimmed-mean"
    fx(*federation(1, 1, 1, 1, 1000)[0], *trim)
    refused(*federation(1, 1, 1, 1000, 1000)[0], *trim, saying="far too large")


def test_only_a_clip_that_is_tight_enough_tames_a_site():
    run, _ = federation(1, 1, 1000)
    refused(*run, *BASE, *OUT, "--clip", 50, saying="far too large")
    assert those("clipped", fx_json(*run, *BASE, *OUT, "--clip", 0.1, "--json")) == [2]


def test_a_gap_that_more_steps_explain_is_only_a_warning():
    assert "is very large" in fx(*federation(0.01, 0.01, 6)[0], *BASE, *OUT).stderr


def test_a_step_in_place_that_skipped_a_site_can_be_repeated():
    run, sites = federation(1, 1, 1, -1, np.nan)
    step = "--optimizer", "sgd", "--momentum", 0.9, "--state", "state"
    for said in "step 1,", "step 1 again":
        assert said in fx(*run, *BASE, *SKIP, *step, "-o", BASE[1], "--force").stdout
        assert np.allclose(read_safetensors(BASE[1])["w"], sites[:3].mean(0), 0, 1e-7)
