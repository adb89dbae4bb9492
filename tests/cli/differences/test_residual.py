"""`pack --residual`: nothing is lost for good, nothing counts twice, and the file stays private."""

import os
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    as_base,
    assert_identical,
    every_dtype,
    flipped,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    refused,
    small_model,
    write_safetensors,
)
from support.keys import key_if_needed

SPEC = "quantize:bits=1"
SEALED = SPEC + "+encrypted"
KEPT = ("--residual", "kept")
PACK = ("model", "pack", "-i", "source.safetensors", "-o", "packed.pbuf", "--force")


def halves(*options):
    kept = load("kept", *options)
    assert kept.pop("subject").size == 0
    assert {values.dtype for values in kept.values()} == {np.dtype("f4")}
    return [
        {name.removeprefix(prefix): kept[name] for name in kept if name.startswith(prefix)}
        for prefix in ("before/residual/", "after/residual/")
    ]


def is_encrypted(path):
    return fx_json("model", "inspect", path, "--json")["pipeline"]["encrypted"]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("with_base", [False, True])
def test_what_was_sent_and_what_is_kept_add_up_to_what_was_meant(with_base, dtype):
    shapes = {"large": (2, CHUNK + 5), "bias": (7,), "empty": (0, 3)}
    base = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    owed = {name: np.zeros(shape) for name, shape in shapes.items()}
    last = {}
    for number in range(4):
        new = {name: w + gaussian(*w.shape, seed=number) for name, w in base.items()}
        options = as_base(base) if with_base else ()
        base = load(pack(new, SPEC, *KEPT, *options), *options)
        before, after = halves()
        assert_identical(before, last)
        for name in shapes:
            owed[name] += new[name] - base[name]
            np.testing.assert_allclose(after[name], owed[name], atol=1e-6)
        assert after["large"].std() > 0.001
        last = after


def test_what_is_owed_goes_out_even_if_the_model_has_not_changed():
    pack(small_model(), SPEC, *KEPT)
    base = as_base(small_model())
    pack(small_model(), "quantize:bits=8", *KEPT, *base)
    before, after = halves()
    assert after["fc.weight"].std() < before["fc.weight"].std() / 10


def test_every_dtype():
    for number in range(2):
        decoded = load(pack(every_dtype(), SPEC, *KEPT, "--round", number))
        assert_identical(decoded, every_dtype())
    assert not any(values.any() for values in halves()[1].values())


def test_a_repeated_command_counts_once():
    base = as_base(small_model(9))

    def files(spec, *options):
        pack(small_model(1), spec, *KEPT, *options)
        return Path("packed.pbuf").read_bytes(), Path("kept").read_bytes()

    pack(small_model(), SPEC, *KEPT)
    first = files(SPEC, *base)
    assert files(SPEC, *base, "--threads", 3) == first
    assert files("quantize:bits=5", *base) != first
    assert files(SPEC, *base) == first
    for other in [(*base, "--round", 1), ("--round", 1)]:
        after = halves()[1]
        files(SPEC, *other)
        assert_identical(halves()[0], after)


def test_a_round_that_is_trained_again_forgets_its_first_try():
    options = (*as_base(small_model()), "--round")
    for kept in ("kept", "careful"):
        pack(small_model(1), SPEC, "--residual", kept, *options, 4)
    pack({name: w * 1000 for name, w in small_model(2).items()}, SPEC, *KEPT, *options, 5)
    again = pack(small_model(3), SPEC, *KEPT, *options, 5).read_bytes()
    assert pack(small_model(3), SPEC, "--residual", "careful", *options, 5).read_bytes() == again
    assert Path("kept").read_bytes() == Path("careful").read_bytes()


def test_a_round_cannot_go_backwards():
    pack(small_model(), SPEC, *KEPT, "--round", 40)
    saying = "round 1 cannot follow round 40, which 'kept' has reached"
    refused(*PACK, *KEPT, "--pipeline", SPEC, "--round", 1, saying=saying)


def test_its_limit_on_names_is_called_its_own():
    for number in range(2):
        pack({"w" * 4080: gaussian(9)}, SPEC, "--residual", "fits", "--round", number)
    pack({"w" * 4081: gaussian(9)}, SPEC)
    refused(*PACK, *KEPT, "--pipeline", SPEC, saying="a state holds names of up to 4080 bytes")


def test_it_is_private_whatever_it_was():
    for number in range(2):
        pack(small_model(number), SPEC, *KEPT)
        assert os.stat("kept").st_mode & 0o777 == 0o600
        os.chmod("kept", 0o644)


@pytest.mark.parametrize("how", ["shared", "in the spec", "own pair", "passphrase"])
def test_it_is_encrypted_with_a_secret_at_hand(how, monkeypatch):
    for name in ("own", "theirs"):
        fx("key", "generate", "-o", name, "--pair")
    spec, options, opens = {
        "shared": (SEALED, ("--key-file", new_key()), ("--key-file", "model.key")),
        "in the spec": (SEALED + ":key_file=model.key", (), ("--key-file", "model.key")),
        "own pair": (SEALED, ("--recipient", "theirs.pub"), ()),
        "passphrase": (SEALED, ("--passphrase",), ()),
    }[how]
    if not opens:
        monkeypatch.setenv("FX_KEY_FILE" if how == "own pair" else "FX_PASSPHRASE", "own")
    for number in range(2):
        pack(small_model(number), spec, *KEPT, *options)
    assert is_encrypted("kept")
    assert halves(*opens)[0]["fc.weight"].any()


def test_it_follows_a_new_key_and_never_loses_its_encryption():
    old, new = ("--key-file", new_key("old.key")), ("--key-file", new_key("new.key"))
    pack(small_model(), SEALED, *KEPT, *old)
    refused(*PACK, *KEPT, "--pipeline", SEALED, *new, saying="'kept'")
    refused(*PACK, *KEPT, "--pipeline", SPEC, saying="'kept'")
    fx(*PACK, *KEPT, "--pipeline", SPEC, "--round", 1, env={"FX_KEY_FILE": "old.key"})
    assert is_encrypted("kept")
    pack(
        small_model(2),
        SEALED + ":key_file=new.key",
        *KEPT,
        *old,
        "--base",
        old_model(old),
        "--round",
        2,
    )
    assert halves(*new)[0]["fc.weight"].any()


def old_model(key):
    return pack(small_model(), "encrypted", *key, to="old.pbuf")


@pytest.mark.parametrize("options", [(), ("--pipeline", "zstd"), ("--pipeline", "kc")])
def test_it_is_only_for_quantize(options):
    write_safetensors("source.safetensors", small_model())
    refused(*PACK, *KEPT, *options, saying="--residual keeps what 'quantize' loses", status=2)


@pytest.mark.parametrize(
    ("path", "saying"),
    [
        ("./source.safetensors", "is also an input"),
        ("link", "is also an input"),
        ("packed.pbuf", "is also the output"),
        ("./packed.pbuf", "are the same file"),
        (".", "not a regular file"),
        ("/dev/stdout", "not a regular file"),
    ],
)
def test_it_is_a_file_of_its_own(path, saying):
    write_safetensors("source.safetensors", small_model())
    os.symlink(write_safetensors("old.safetensors", small_model(1)), "link")
    options = ("--pipeline", SPEC, "--base", "old.safetensors", "--residual", path)
    refused(*PACK, *options, saying=saying, status=2)


def test_no_other_file_is_replaced():
    base = write_safetensors("old.safetensors", small_model(1))
    models = [base, pack(small_model(), "zstd"), pack(small_model(), SPEC, "--base", base, to="d")]
    for path in [models[0], models[1].rename("whole.pbuf"), models[2]]:
        refused(*PACK, "--pipeline", SPEC, "--residual", path, saying="is not a state")
    Path("empty").touch()
    for path in ["empty", new_key()]:
        refused(*PACK, "--pipeline", SPEC, "--residual", path, saying=f"'{path}'")


@pytest.mark.parametrize("change", [{"new": gaussian(3)}, {"fc.weight": gaussian(70, 40)}, None])
def test_another_architecture_is_refused(change):
    pack(small_model(), SPEC, *KEPT)
    write_safetensors("source.safetensors", small_model() | (change or {}))
    options = () if change else ("--exclude", "fc.bias")
    refused(*PACK, *KEPT, "--pipeline", SPEC, *options, saying="'kept' was kept for another model")


@pytest.mark.parametrize("spec", [SPEC, SEALED])
@pytest.mark.parametrize("number", [1, 2], ids=["repeat", "next round"])
def test_damage_anywhere_is_refused(spec, number):
    options = (*KEPT, *key_if_needed(spec, new_key()))
    for each in range(2):
        pack({"w": gaussian(2000)}, spec, *options, "--round", each)
    whole = Path("kept").read_bytes()
    middle = len(proto.read("kept").tensors[1].data_bytes)
    places = [*range(0, 90, 3), *range(middle, middle + 60, 3), *range(-60, 0, 3), 3000, -3000]
    for content in [whole[:middle], whole[:-1], *(flipped(whole, place) for place in places)]:
        Path("kept").write_bytes(content)
        refused(*PACK, *options, "--pipeline", spec, "--round", number, saying="'kept'")


@pytest.mark.parametrize("bits", [0.25, 1])
def test_the_error_of_a_dither_does_not_pile_up(bits):
    base = {"w": np.zeros(20_000, "f4")}
    for number in range(6):
        update, options = gaussian(20_000, seed=number), as_base(base)
        packed = pack({"w": base["w"] + update}, f"quantize:bits={bits},unbiased", *KEPT, *options)
        base = load(packed, *options)
    # To send nothing at all would leave the square root of six.
    assert halves()[1]["w"].std() < 2 * update.std()


def test_a_dither_that_drowns_the_update_is_refused_unless_there_is_a_residual():
    write_safetensors("source.safetensors", {"w": gaussian(20_000)})
    command = (*PACK, *as_base({"w": np.zeros(20_000, "f4")}), "--pipeline")
    refused(*command, "quantize:bits=0.5,unbiased", saying="more noise than signal")
    assert fx(*command, "quantize:bits=2,unbiased").stderr == ""
    assert fx(*command, "quantize:bits=0.05,unbiased", *KEPT).stderr == ""
