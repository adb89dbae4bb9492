"""core/matrix/ against LAPACK, and against itself on the portable kernels."""

import itertools
import shutil

import numpy as np
import pytest

from support.matrix import LIBRARY, Matrices

# Rows, depth and columns, around the edges of a tile and of a block.
PRODUCTS = [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (1, 9, 40), (40, 9, 1), (6, 256, 16)]
PRODUCTS += [(5, 257, 15), (7, 513, 17), (24, 7, 321), (25, 300, 161), (61, 5, 650)]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def with_spectrum(rows, values):
    left, right = (np.linalg.qr(normal(n, len(values), seed=n))[0] for n in (rows, len(values)))
    return left * values @ right


def kahan(n, cosine=0.3):
    """All but singular, which no pivot shows unless the columns are reordered."""
    triangle = np.eye(n) - cosine * np.triu(np.ones((n, n)), 1)
    return (1 - cosine**2) ** (np.arange(n)[:, None] / 2) * triangle


# Each with its rank, where that is beyond doubt.
MATRICES = {
    "plain": (normal(900, 37), 37),
    "square": (normal(160, 160), 160),
    "wide": (normal(9, 31), 9),
    "one column": (normal(5, 1), 1),
    "two columns": (normal(5, 2), 2),
    "no columns": (normal(5, 0), 0),
    "no rows": (normal(0, 5), 0),
    "zeros": (np.zeros((20, 7)), 0),
    "ones": (np.ones((40, 33)), 1),
    "identity": (np.eye(19), 19),
    "a zero column": (normal(50, 9) * (np.arange(9) != 4), 8),
    "ten sites alike": (np.tile(normal(700, 16), 10), 16),
    "ten sites close": (np.tile(normal(700, 16), 10) + normal(700, 160) / 1e4, 160),
    "low rank": (normal(500, 11) @ normal(11, 64), 11),
    "equal values": (with_spectrum(90, np.repeat([2.0, 1.0], 20)), 40),
    "condition 1e3": (with_spectrum(800, np.logspace(0, -3, 128)), 128),
    "condition 1e6": (with_spectrum(800, np.logspace(0, -6, 128)), None),
    "condition 1e12": (with_spectrum(4096, np.logspace(0, -12, 160)), None),
    "unlike columns": (normal(200, 30) * np.logspace(-30, 30, 30), 30),
    "tiny": (normal(30, 8) * 1e-36, 8),
    "huge": (normal(30, 8) * 1e37, 8),
    "kahan": (kahan(120), None),
}


@pytest.fixture(scope="module")
def ours():
    return Matrices()


@pytest.fixture(params=MATRICES)
def case(request):
    a, rank = MATRICES[request.param]
    return a.astype("f4"), rank


def layouts(a):
    """The same values in rows, in columns, and with gaps, which hold NaN."""
    spread = np.full((a.shape[0] + 1, 2 * a.shape[1] + 3), np.nan, a.dtype)
    spread[1:, 3::2] = a
    return a.copy(), a.copy(order="F"), spread[1:, 3::2]


def lengths(a):
    return np.linalg.norm(a.astype("f8"), axis=0)


@pytest.mark.parametrize(("rows", "depth", "columns"), PRODUCTS)
@pytest.mark.parametrize("dtypes", ["fff", "ddd", "dff", "fdf"])
def test_a_product_is_right_and_has_one_result_in_every_layout(ours, rows, depth, columns, dtypes):
    shapes = (rows, columns), (rows, depth), (depth, columns)
    c, a, b = (normal(*shape, seed=i).astype(dtypes[i]) for i, shape in enumerate(shapes))
    want = ours.multiply(c.copy(), a, b)
    exact = a.astype("f8") @ b.astype("f8")
    assert np.all(abs(want - exact) <= 8 * np.finfo(c.dtype).eps * (abs(a) @ abs(b)))
    for x, y in itertools.product(layouts(a), layouts(b)):
        for got in layouts(c):
            assert ours.multiply(got, x, y).tobytes() == want.tobytes()
        assert np.isnan(got.base).sum() == got.base.size - got.size

    in_parts, cut = c.copy(), depth // 3
    for some in (slice(0, rows // 2), slice(rows // 2, rows)):
        ours.multiply(in_parts[some], a[some, :cut], b[:cut])
        ours.multiply(in_parts[some], a[some, cut:], b[cut:], adds=True)
    assert in_parts.tobytes() == want.tobytes()


@pytest.mark.parametrize("columns", [1, 7, 8, 49, 161, 330])
def test_the_gram_matrix_is_the_product(ours, columns):
    a = normal(300, columns).astype("f4")
    want = ours.multiply(np.empty((columns, columns)), a.T, a)
    assert all(np.array_equal(ours.gram(x), want) for x in layouts(a))


def test_qr_gives_each_column_back_from_an_orthonormal_basis(ours, case):
    a, true_rank = case
    q, r, rank = ours.qr(a)
    assert true_rank in (None, rank)
    assert not q[:, rank:].any() and not r[rank:].any()
    basis = q[:, :rank].astype("f8")
    assert np.all(abs(basis.T @ basis - np.eye(rank)) < 3e-7)
    assert np.all(lengths(q @ r - a) <= 6e-7 * lengths(a))


def test_the_r_factor_is_as_good_as_lapacks(ours, case):
    a, true_rank = case
    r, rank = ours.r_factor(a)
    theirs = np.linalg.qr(a.astype("f8"), mode="r")
    assert true_rank in (None, rank)
    assert np.all(abs(r.T @ r - theirs.T @ theirs) <= 3e-13 * np.outer(lengths(a), lengths(a)))


def test_the_svd_has_lapacks_values_and_the_best_of_each_rank(ours, case):
    a = case[0].astype("f8")
    values, vectors = ours.svd(case[0])
    theirs = np.zeros(a.shape[1])
    theirs[: min(a.shape)] = np.linalg.svd(a, compute_uv=False)
    slack = 1e-7 * theirs.max(initial=0)
    assert np.all(np.diff(values) <= 0) and np.all(abs(values - theirs) <= slack)
    assert np.all(abs(vectors @ vectors.T - np.eye(len(values))) < 1e-13)
    for rank in (1, 16, len(values) // 2):
        lost = np.linalg.norm(a - a @ vectors[:rank].T @ vectors[:rank])
        assert lost <= np.linalg.norm(theirs[rank:]) + slack


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_rejected(ours, value):
    a = normal(20, 5)
    a[7, 3] = value
    for factor in (ours.qr, ours.r_factor, ours.svd):
        with pytest.raises(ValueError, match="not finite"):
            factor(a)


def test_the_portable_kernels_give_the_same_bits(ours, tmp_path, monkeypatch):
    def results(matrices):
        for name in ("plain", "wide", "low rank", "kahan"):
            a = MATRICES[name][0].astype("f4")
            square = matrices.multiply(np.empty((a.shape[1],) * 2, "f4"), a.T, a)
            yield b"".join(x.tobytes() for x in (square, *matrices.qr(a)[:2], *matrices.svd(a)))

    want = list(results(ours))
    monkeypatch.setenv("FX_CPU", "portable")  # A copy of the library chooses its kernels anew.
    assert list(results(Matrices(shutil.copy(LIBRARY, tmp_path)))) == want
