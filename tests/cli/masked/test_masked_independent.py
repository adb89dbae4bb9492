"""A site that was written from the manual takes part in fx's sums."""

from base64 import urlsafe_b64encode
from pathlib import Path

import numpy as np
import pytest
from nacl.bindings import crypto_scalarmult_base

from support import CHUNK, decoder, fx, gaussian, load
from support.decoder.encrypted import derive
from support.masked_files import enrol, error, mean, start, upload
from support.masked_site import Site, stored_map

WEIGHTS = 30, 2.5, 100
SHAPES = {
    "few.bias": (5,),
    "small.weight": (30, 20),
    "wide.weight": (24, 400),
    "tall.weight": (300, 40),
    "conv.weight": (32, 16, 3, 3),
    "flat.weight": (5000,),
    "frozen.weight": (64, 64),
    "last.weight": (50, 50),
}


def write_key(site):
    """A fixed one, as the roster seeds the sketches."""
    secret = derive(bytes(32), site.encode())
    public = crypto_scalarmult_base(secret)
    key_id = derive(public, b"fx key id")[:8]
    for suffix, half, key in ("", "secret", secret), (".pub", "public", public):
        path, text = Path(f"{site}.key{suffix}"), urlsafe_b64encode(key).decode().rstrip("=")
        path.touch(0o600)
        path.write_text(f"fx-{half}-x25519:{key_id.hex()}:{text}\n")
    Path(f"{site}.key.used").write_bytes(b"fxused1\0" + key_id)


def train(base, seed):
    """Most of the change has rank 1, so that a basis can carry it."""
    model = dict(base, count=base["count"] + 7)
    for name in base.keys() - {"frozen.weight", "count"}:
        shape = base[name].shape
        common = np.outer(gaussian(shape[0], seed=1), gaussian(*shape[1:] or [1], seed=2))
        change = common.reshape(shape) / common.std() + gaussian(*shape, seed=seed) / 2
        model[name] = base[name] + change / 100
    return model


def total(uploads, base, to):
    fx("model", "aggregate", *uploads, "--base", base, "-o", to, "--force")
    return load(to)


@pytest.mark.parametrize(
    ("bits", "shapes", "rounds"),
    [(8, SHAPES, 3), (2, SHAPES, 3), (1, {"pieces.weight": (4 * CHUNK // 700 + 1, 700)}, 2)],
    ids=["dense", "projected", "pieces"],
)
def test_its_upload_does_what_fxs_would(bits, shapes, rounds):
    for name in "abc":
        write_key(name)
    enrol()
    first = {name: gaussian(*shape, seed=3) for name, shape in shapes.items()}
    base_file = start(first | {"count": np.array([3], "i8")})
    site, settings = Site("c.key", "roster", bits), f"roster=roster,bits={bits}"
    for number in range(1, rounds + 1):
        base, to = load(base_file), f"round{number}.pbuf"
        models = [train(base, 10 * number + i) for i in range(3)]
        rows = zip("abc", models, WEIGHTS)
        uploads = [upload(s, model, base_file, number, w, settings) for s, model, w in rows]
        own = site.upload(models[2], base_file, number, WEIGHTS[2], "own.pbuf")
        headers = [decoder.decode(path)["fx.masked.header"] for path in (own, uploads[2])]
        assert np.array_equal(*headers)

        got, fxs = total([*uploads[:2], own], base_file, to), total(uploads, base_file, "fxs.pbuf")
        assert got.pop("count") == fxs.pop("count") == base["count"] + 7
        exact = mean([{name: model[name] for name in shapes} for model in models], WEIGHTS)
        assert error(got, fxs, base) < 0.02
        assert error(got, exact, base) < (1e-3 if number == 1 else 0.1 if bits == 8 else 0.6)
        maps = [np.frombuffer(stored_map(path), "u1") for path in (to, "fxs.pbuf")]
        assert np.mean(maps[0] == maps[1]) > 0.8  # only this shows that the sketch is right
        base_file = to
    assert any(piece.rank for piece in site.pieces) == (bits < 8)
