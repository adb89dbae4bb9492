"""`average` on parts, differences and other names."""

import numpy as np
import pytest

from fx_pipelines import InputError, average
from support import gaussian

BASE = {"body": gaussian(32, 16), "head": gaussian(8, 32, seed=1)}
UPDATES = [
    {name: gaussian(*start.shape, seed=site) / 10 for name, start in BASE.items()}
    for site in (2, 3)
]
WHOLE = [{name: BASE[name] + update[name] for name in BASE} for update in UPDATES]
MEAN = {name: (WHOLE[0][name] + WHOLE[1][name]) / 2 for name in BASE}


def assert_gives(want, sites, **options):
    model, _ = average(sites, **options)
    assert list(model) == list(want)
    for name, array in want.items():
        np.testing.assert_allclose(model[name], array, atol=1e-7)


def test_the_rest_comes_from_the_base():
    heads = [{"head": site["head"]} for site in WHOLE]
    assert_gives({**MEAN, "body": BASE["body"]}, heads, base=BASE)


def test_different_parts_need_partial():
    sites = [{"head": WHOLE[0]["head"]}, WHOLE[1]]
    with pytest.raises(InputError, match="lacks the tensor 'body'"):
        average(sites, base=BASE)
    assert_gives({**MEAN, "body": WHOLE[1]["body"]}, sites, base=BASE, partial=True)


def test_differences_need_updates():
    with pytest.raises(InputError, match="looks like a difference"):
        average(UPDATES, base=BASE)
    assert_gives(MEAN, UPDATES, base=BASE, updates=True)


def test_like_names_numbered_arrays():
    numbered = {f"arr_{i}": array for i, array in enumerate(WHOLE[0].values())}
    assert_gives(MEAN, [numbered, WHOLE[1]], like=BASE)
