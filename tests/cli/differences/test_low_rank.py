"""The matrices of a difference, as two factors and a grid."""

import copy
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    as_base,
    assert_identical,
    dtype_named,
    fx,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    refused,
    snr_db,
)
from support.decoder import Compact, decode
from support.decoder.casts import cast, widened
from support.decoder.low_rank import PREDICTED

SPEC = "quantize:bits=0.25"


def update(rows, columns, rank=6, noise=0.1, seed=0):
    """Its values are about 0.001, and `noise` is a share of that."""
    normal = np.random.default_rng(seed + 1).standard_normal
    product = normal((rows, rank)) @ normal((rank, columns)) / rank**0.5
    return ((product + noise * normal((rows, columns))) / 1000).astype("f4")


def file_at(path):
    return Compact(proto.read(path).tensors)


def forms(path):
    return {stored[0] for part in file_at(path).parts for stored in part.chunks.values()}


def through(old, new, spec=SPEC):
    base = as_base({"w": old})
    packed = pack({"w": new}, spec, *base)
    return load(packed, *base)["w"], packed


@pytest.mark.parametrize("shape", [(500, 700), (3000, 90), (96, 64, 3, 3), (3, 3, 64, 96)])
def test_a_quarter_of_a_bit_keeps_an_update_of_low_rank(shape):
    rows = shape[0] if shape[0] > 3 else 576
    old = gaussian(*shape)
    new = old + update(rows, old.size // rows, rank=4).reshape(shape)
    got, packed = through(old, new)
    assert snr_db(new - old, got - old) > 18
    assert 8 * (packed.stat().st_size - 100) <= 1.01 * 0.25 * new.size


@pytest.mark.parametrize("scales", [0, 1])
@pytest.mark.parametrize("bits", [0.25, 2])
def test_an_update_without_directions_gets_no_factors(scales, bits):
    old, rng = gaussian(600, 500), np.random.default_rng(1)
    uneven = rng.lognormal(0, scales, (600, 1)) * rng.lognormal(0, scales / 2, 500)
    new = (old + gaussian(600, 500, seed=1) * uneven / 100).astype("f4")
    assert forms(through(old, new, f"quantize:bits={bits}")[1]) <= set(range(PREDICTED))


@pytest.mark.parametrize("spec", ["max_error=1e-3", "bits=2,unbiased"])
def test_bounds_and_dither_take_no_factors(spec):
    old = gaussian(200, 200)
    assert PREDICTED not in forms(through(old, old + update(200, 200), f"quantize:{spec}")[1])


@pytest.mark.parametrize("seed", range(12))
def test_every_reader_rebuilds_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.dtype("f4"), np.dtype("f2"), dtype_named("BF16"), np.dtype("f8")][seed % 4]
    rows = int(2 ** rng.uniform(5, 12))
    columns = int(rng.integers(50_000, 300_000)) // rows + 30
    wide = gaussian(rows, columns) / 10
    moved = wide + update(rows, columns, int(rng.integers(1, 9)), seed=seed)
    for values in (wide, moved):
        values.ravel()[rng.integers(0, values.size, 3)] = [np.nan, -np.inf, -6e4]
    old, new = ({"w": cast(w.ravel(), dtype).reshape(w.shape)} for w in (wide, moved))
    spec, base = f"quantize:bits={rng.choice([0.3, 1, 5])}", as_base(old)

    packed = pack(new, spec, *base, "--threads", 3)
    assert PREDICTED in forms(packed)
    got = load(packed, *base)
    assert_identical(got, decode(packed, base=old))
    special = ~(np.abs(widened(new["w"])) < 1e4) | ~(np.abs(widened(old["w"])) < 1e4)
    assert got["w"][special].tobytes() == new["w"][special].tobytes()
    again = ("model", "pack", "-i", "source.safetensors", "--pipeline", spec, *base, "-o", "p.pbuf")
    fx(*again, "--threads", 1, env={"FX_CPU": "portable"})
    assert Path("p.pbuf").read_bytes() == packed.read_bytes()


def test_rows_and_columns_that_did_not_move_stay_and_cost_next_to_nothing():
    old, change = gaussian(20_000, 64), update(20_000, 64, rank=3, noise=0.01)
    still = (np.arange(20_000) % 10 > 0) | (np.arange(20_000) < 3000)
    change[still], change[:, 5] = 0, 0
    got, packed = through(old, old + change, "quantize:bits=0.05")
    assert PREDICTED in forms(packed)
    np.testing.assert_array_equal(got[still], old[still])
    np.testing.assert_array_equal(got[:, 5], old[:, 5])
    assert snr_db(change, got - old) > 30


def test_pruned_weights_stay_zero():
    kept = gaussian(400, 400, seed=9) > -1
    old = gaussian(400, 400) * kept
    new = (old + update(400, 400)) * kept
    got, packed = through(old, new, "quantize:bits=0.15")
    assert PREDICTED in forms(packed) and not got[~kept].any()
    assert_identical({"w": got}, decode(packed, base={"w": old}))


def test_weights_of_one_sign_keep_it():
    old = np.abs(gaussian(300, 300))
    assert (through(old, np.abs(old + update(300, 300)))[0] > 0).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_small_rows_and_columns_keep_their_floor(bits):
    rng, old = np.random.default_rng(0), gaussian(700, 400).astype("f8")
    change = update(700, 400) * rng.lognormal(0, 1.5, (700, 1)) * rng.lognormal(0, 1.5, 400)
    change[3] *= 1e-4
    got, packed = through(old, old + change, f"quantize:bits={bits}")
    assert PREDICTED in forms(packed)
    assert 8 * packed.stat().st_size < 1.01 * bits * old.size
    for axis in (0, 1):
        ratios = (change**2).sum(axis) / ((got - old - change) ** 2).sum(axis)
        assert 10 * np.log10(ratios.min()) >= 6.02 * bits - 20


def test_a_residual_sends_the_rest_later():
    old, change = gaussian(400, 500), update(400, 500, rank=40, noise=0)
    now = old
    for step in range(6):
        base = as_base({"w": now})
        new = {"w": now + change * (step == 0)}
        now = load(pack(new, SPEC, *base, "--residual", "kept", "--round", step), *base)["w"]
    np.testing.assert_allclose(now + load("kept")["after/residual/w"], old + change, atol=1e-5)
    assert snr_db(change, now - old) > 15


def test_a_compressed_input_gives_the_same_file():
    old = gaussian(20_000, 40)
    new = old + update(20_000, 40, rank=1) * (np.arange(20_000) > 4000)[:, None]
    packed = through(old, new)[1]
    np.savez_compressed("new.npz", w=new)
    fx("model", "pack", "-i", "new.npz", "--pipeline", SPEC, *as_base({"w": old}), "-o", "p.pbuf")
    assert PREDICTED in forms(packed) and Path("p.pbuf").read_bytes() == packed.read_bytes()


def test_factors_are_carried_through_encryption_even_by_a_chunk_that_does_not_change():
    old = gaussian(600, 512)
    change = update(600, 512) * (np.arange(600) >= 256)[:, None]
    change[0, 0] = 1e-8
    got, packed = through(old, old + change)
    assert got.ravel()[:CHUNK].tobytes() == old.ravel()[:CHUNK].tobytes()
    assert file_at(packed).parts[0].chunks[0][0] == PREDICTED
    new_key()
    options = (*as_base({"w": old}), "--key-file", "model.key")
    fx("model", "pack", "-i", packed, "--pipeline", SPEC + "+encrypted", *options, "-o", "e.pbuf")
    assert_identical(load("e.pbuf", *options), {"w": got})
    assert_identical(decode("e.pbuf", "model.key", base={"w": old}), {"w": got})


def test_sites_with_factors_of_their_own_are_averaged():
    old = gaussian(700, 400)
    base = as_base({"w": old})
    sites = [
        pack({"w": old + update(700, 400, seed=i)}, SPEC, *base, to=f"{i}.pbuf") for i in (0, 5)
    ]
    mean = np.mean([load(site, *base)["w"] for site in sites], axis=0, dtype="f8")
    fx("model", "aggregate", *sites, *base, "--pipeline", "quantize:bits=1", "-o", "mean.pbuf")
    assert PREDICTED in forms("mean.pbuf")
    assert snr_db(mean - old, load("mean.pbuf", *base)["w"] - old) > 35


def test_a_reader_checks_every_length():
    old = gaussian(600, 512)
    file = file_at(through(old, old + update(600, 512))[1])
    first, second, third = file.parts[0].chunks.values()

    def with_header(chunks=3, columns=512, rank=first[8]):
        header = bytes([chunks, columns % 256, columns // 256, rank])
        return {0: first[:5] + header + first[9:], 1: second, 2: third}

    assert with_header() == file.parts[0].chunks
    malformed, lacking = "the header of its factors", "lacks the factors"
    for chunks, saying in [
        *((with_header(**field), malformed) for field in ({"chunks": 0}, {"chunks": 4})),
        *((with_header(**field), malformed) for field in ({"columns": 0}, {"rank": 0})),
        (with_header(rank=129), malformed),
        (with_header(columns=1, rank=128), "over the limit"),
        ({1: second, 2: third}, lacking),
        ({0: b"\4", 1: second}, lacking),
        ({0: first, 1: second[:1] + b"\2" + second[2:]}, lacking),
        ({0: first, 2: third[:1] + b"\1" + third[2:]}, lacking),
        ({0: first[:100]}, lacking),
        ({0: first, 1: second[:2] + second}, "malformed"),
    ]:
        forged = copy.deepcopy(file)
        forged.parts[0].chunks = chunks
        Path("forged.pbuf").write_bytes(forged.serialize().SerializeToString())
        save = ("model", "save", "-i", "forged.pbuf", "-o", "x.safetensors")
        refused(*save, *as_base({"w": old}), saying=saying)
