"""An encrypted difference takes no base but its own, even one with the same checksum."""

import resource
import struct
from pathlib import Path

import numpy as np
import pytest

from support import (
    assert_identical,
    fingerprint_of,
    fx,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    refused,
    twins,
    write_plan,
    write_safetensors,
)
from support.decoder import Compact, decode
from support.decoder.version2 import BOUND
from support.history import FOLDER, add, model_of, verify

KEY = ("--key-file", "model.key")
BASE, TWIN = twins()
NEW = {**BASE, "head": BASE["head"] + 1}
NEWER = {**BASE, "head": BASE["head"] + 2}


@pytest.fixture(autouse=True)
def models(own_folder):
    new_key()
    right = fingerprint_of(write_safetensors("base.safetensors", BASE))
    wrong = fingerprint_of(write_safetensors("twin.safetensors", TWIN))
    assert right[:16] == wrong[:16] and right != wrong


def difference(model, *bases, spec="zstd+encrypted", to="step.pbuf"):
    options = [word for base in bases for word in ("--base", base)]
    return pack(model, spec, *options, *(KEY if "encrypted" in spec else ()), to=to)


def compact(path):
    return Compact(proto.ModelProto.FromString(Path(path).read_bytes()).tensors)


def refuses(step, *bases):
    options = [*KEY, *(word for base in bases for word in ("--base", base))]
    refused("model", "save", "-i", step, "-o", "out.safetensors", *options, saying="wrong base")


@pytest.mark.parametrize("spec", ["zstd+encrypted", "quantize+encrypted"])
def test_a_base_with_the_same_checksum_is_refused(spec):
    step = difference(NEW, "base.safetensors", spec=spec)
    refuses(step, "twin.safetensors")
    refuses(step, difference(TWIN, "base.safetensors", to="states.pbuf"), "twin.safetensors")
    refused("model", "verify", step, "--base", "twin.safetensors", *KEY, saying="wrong base")
    got = load(step, "--base", "base.safetensors", *KEY)
    assert_identical(got, decode(step, "model.key", base=BASE))


@pytest.mark.parametrize("new", [{"head": NEW["head"]}, dict(reversed(NEW.items()))])
def test_the_whole_base_is_bound_whatever_the_model_uses_of_it(new):
    step = difference(new, "base.safetensors")
    assert_identical(decode(step, "model.key", base=BASE), new)
    refuses(step, "twin.safetensors")


@pytest.mark.parametrize("inner", ["zstd", "zstd+encrypted"])
def test_a_chain_is_bound_through_its_links(inner):
    link = difference(NEW, "base.safetensors", spec=inner, to="link.pbuf")
    step = difference(NEWER, link, "base.safetensors")
    assert_identical(load(step, "--base", link, "--base", "base.safetensors", *KEY), NEWER)
    refuses(step, link, "twin.safetensors")


def test_nothing_is_packed_against_a_link_with_the_wrong_base():
    link = difference(NEW, "base.safetensors", to="link.pbuf")
    bases = ("--base", link, "--base", "twin.safetensors", "--pipeline", "zstd+encrypted", *KEY)
    refused("model", "pack", "-i", "base.safetensors", "-o", "x.pbuf", *bases, saying="wrong base")


def test_a_base_in_the_history_is_bound():
    step = difference(NEW, "base.safetensors")
    fx("history", "add", "twin.safetensors")
    refuses(step)


def test_the_binding_cannot_be_removed_without_the_key():
    file = compact(difference(NEW, "base.safetensors"))
    assert file.digests == BOUND
    file.digests = 0
    Path("forged.pbuf").write_bytes(file.serialize().SerializeToString())
    for base in ("base.safetensors", "twin.safetensors"):
        refused("model", "verify", "forged.pbuf", "--base", base, *KEY, saying="forged.pbuf")


def test_a_plain_difference_has_only_checksums():
    file = compact(difference(NEW, "base.safetensors", spec="zstd"))
    assert (file.digests, len(file.note)) == (0, 16)


def test_sites_share_a_base_in_the_history():
    for number in range(7):
        add(number)
    sites = [{"secret.weight": gaussian(3000, seed=seed)} for seed in range(12)]
    steps = [
        difference(m, "6.safetensors", spec="zstd", to=f"{i}.pbuf") for i, m in enumerate(sites)
    ]
    steps += [difference(model_of(9), "5.safetensors", spec="zstd")]

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    fx("model", "aggregate", *steps, "-o", "mean.safetensors", preexec_fn=few_files)
    mean = np.mean([m["secret.weight"] for m in [*sites, model_of(9)]], axis=0, dtype="f8")
    np.testing.assert_allclose(load("mean.safetensors")["secret.weight"], mean, atol=1e-6)


def test_a_history_under_a_passphrase_has_one_salt(monkeypatch):
    monkeypatch.setenv("FX_PASSPHRASE", "correct horse")
    write_plan("{template: encrypted}")
    for number in range(3):
        add(number)
    work = struct.pack("<II", 3, 64 << 10)
    recipes = [compact(path).recipe for path in FOLDER.glob("*.pbuf")]
    assert len(set(recipes)) == 3
    assert len({recipe[: recipe.index(work)][-16:] for recipe in recipes}) == 1
    assert not verify()["lost"]
