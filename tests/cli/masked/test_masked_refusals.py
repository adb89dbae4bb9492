"""Uploads whose masks would not cancel give an error, and one alone is no model."""

import shutil
from pathlib import Path

import pytest

from support import (
    decoder,
    fingerprint_of,
    flipped,
    fx,
    fx_json,
    load,
    refused,
    write_safetensors,
)
from support.masked_files import enrol, first_model, key_id, start, train_all, trained, upload

UPLOADS = "a.pbuf", "b.pbuf", "c.pbuf"
SERVE = "model", "aggregate", "-o", "next.pbuf"
FROM_START = *SERVE, "--base", "round0.pbuf"


@pytest.fixture(autouse=True)
def first_round(own_folder):
    enrol()
    train_all(start(), 1)


def test_missing():
    b, c = key_id("b"), key_id("c")
    refused(
        *FROM_START, "a.pbuf", "c.pbuf", saying=f"2 of its 3 uploads, and none from the key {b}"
    )
    result = refused(*FROM_START, "a.pbuf", saying=[b, c])
    assert key_id("a") not in result.stderr


def test_doubled():
    shutil.copy("a.pbuf", "copy.pbuf")
    for others in UPLOADS, UPLOADS[:2]:
        refused(*FROM_START, *others, "copy.pbuf", saying="'a.pbuf' and 'copy.pbuf' are both from")


def test_left_over_from_the_last_round():
    fx("model", "aggregate", *UPLOADS, "--base", "round0.pbuf", "-o", "round1.pbuf")
    refused(*SERVE, *UPLOADS, "--base", "round1.pbuf", saying="'a.pbuf' is stale")
    train_all("round1.pbuf", 2, sites="ac")
    refused(*SERVE, *UPLOADS, "--base", "round1.pbuf", saying="'b.pbuf' is stale")


def test_left_over_from_an_abandoned_round():
    refused(*FROM_START, *UPLOADS, "--round", 2, saying="the uploads are for round 1")
    train_all("round0.pbuf", 2, sites="bc")
    for uploads in UPLOADS, UPLOADS[::-1]:
        refused(*FROM_START, *uploads, saying="'a.pbuf' is stale: it is for round 1")


def test_damaged():
    content = Path("b.pbuf").read_bytes()
    for at in *range(0, 400, 23), len(content) // 2, len(content) - 1:
        Path("b.pbuf").write_bytes(flipped(content, at))
        refused(*FROM_START, *UPLOADS, saying="'b.pbuf'")
    Path("b.pbuf").write_bytes(content[:-100])
    refused(*FROM_START, *UPLOADS, saying="'b.pbuf'")


def test_altered_before_its_checksums_were_taken():
    tensors = decoder.decode("b.pbuf")
    words, uploads = tensors["fx.masked.words"], ("a.pbuf", "b.safetensors", "c.pbuf")
    for at in 0, 1, words.size // 2, words.size - 1:
        changed = words.copy()
        changed[at] ^= 1
        write_safetensors("b.safetensors", tensors | {"fx.masked.words": changed})
        refused(*FROM_START, *uploads, saying="check")
    write_safetensors("b.safetensors", tensors | {"fx.masked.words": words[:-1]})
    refused(*FROM_START, *uploads, saying=["'b.safetensors' has", "bytes of words"])
    write_safetensors("b.safetensors", tensors | {"fx.masked.header": words[:50]})
    refused(*FROM_START, *uploads, saying=["'b.safetensors'", "header"])


@pytest.mark.parametrize(
    "settings, saying",
    [
        ("roster=other", "'b.pbuf' is for another roster than 'a.pbuf'"),
        ("roster=roster,bits=4", "'b.pbuf' has bits=4, and 'a.pbuf' has bits=8"),
        ("roster=roster,run=second", "'b.pbuf' is for another run than 'a.pbuf'"),
    ],
)
def test_other_settings(settings, saying):
    enrol("abd", "other")
    upload("b", trained(first_model(), 7), "round0.pbuf", 1, settings=settings)
    refused(*FROM_START, *UPLOADS, saying=saying)


def test_another_base():
    other = start(first_model(1), "other.pbuf")
    refused(*SERVE, *UPLOADS, "--base", other, saying=["wrong base: 'a.pbuf'", "'other.pbuf'"])
    upload("c", trained(first_model(1), 7), other, 1)
    refused(*FROM_START, *UPLOADS, saying="wrong base: 'c.pbuf'")


def test_a_base_without_its_map():
    fx("model", "aggregate", *UPLOADS, "--base", "round0.pbuf", "-o", "round1.pbuf")
    train_all("round1.pbuf", 2)
    bare = write_safetensors("bare.safetensors", load("round1.pbuf"))
    refused(*SERVE, *UPLOADS, "--base", bare, saying=["another map", "which has none"])


def test_masked_and_plain_do_not_mix():
    saying = "'a.pbuf' is a masked upload, and 'c.safetensors' is not"
    refused(*FROM_START, "a.pbuf", "b.pbuf", "c.safetensors", saying=saying)


def test_what_needs_single_sites():
    for options, saying in {
        ("-w", "1,2,3"): "its own weight",
        ("--method", "median"): "median needs single sites",
        ("--method", "trimmed-mean"): "trimmed-mean needs single sites",
        ("--method", "geometric-median"): "geometric-median needs single sites",
        ("--clip", 1): "--clip needs single sites",
        ("--bad-sites", "skip"): "--bad-sites needs single sites",
        ("--partial",): "--partial needs single sites",
        ("--updates",): "--updates needs single sites",
        ("--like", "round0.pbuf"): "--like needs single sites",
        ("--dry-run",): "the table needs single sites",
        ("--strip-prefix", "fx."): "--strip-prefix cannot apply",
        ("--exclude", "*.header"): "--exclude cannot apply",
    }.items():
        refused(*FROM_START, *UPLOADS, *options, saying=saying, status=2)
    refused(*SERVE, *UPLOADS, saying="give it with --base", status=2)


def test_one_upload_is_no_model():
    for command in (
        ("model", "save", "-i", "a.pbuf", "-o", "a.pt"),
        ("model", "save", "-i", "round0.pbuf", "-o", "x.pbuf", "--into", "a.pbuf"),
        ("model", "pack", "-i", "a.pbuf", "-o", "x.pbuf", "--pipeline", "zstd"),
        ("model", "pack", "-i", "round0.pbuf", "-o", "x.pbuf", "--base", "a.pbuf"),
        ("model", "diff", "a.pbuf", "b.pbuf"),
        ("model", "hash", "a.pbuf"),
        ("model", "tune", "a.pbuf"),
        ("history", "add", "a.pbuf"),
        (*SERVE, "round0.pbuf", "--base", "a.pbuf"),
    ):
        refused(*command, saying=["'a.pbuf'", "one site's masked upload"])


def test_inspect_says_what_it_is_and_verify_checks_it():
    found = fx_json("model", "inspect", "b.pbuf", "--json")
    assert sorted(found["masked"].pop("roster")) == sorted(map(key_id, "abc"))
    assert found["masked"] == {
        "site": key_id("b"),
        "bits": 8,
        "base": fingerprint_of("round0.pbuf"),
    }
    assert found["round"] == 1
    text = fx("model", "inspect", "b.pbuf").stdout
    assert "one site's upload" in text and f"the key {key_id('b')}, one of 3" in text
    assert fx_json("model", "inspect", "round0.pbuf", "--json")["masked"] is None
    fx("model", "verify", *UPLOADS)
