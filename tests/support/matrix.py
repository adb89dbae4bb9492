"""Calls core/matrix/ on NumPy's arrays, through the library that the Makefile builds for that."""

import ctypes
from pathlib import Path

import numpy as np

from support import FX

LIBRARY = Path(FX).parent / "tests/matrix.so"


class View(ctypes.Structure):
    SIZES = ("width", "rows", "columns", "row_step", "column_step")
    _fields_ = [("values", ctypes.c_void_p), *((name, ctypes.c_size_t) for name in SIZES)]


def view(a):
    return View(a.ctypes.data, a.itemsize, *a.shape, *(step // a.itemsize for step in a.strides))


class Matrices:
    def __init__(self, path=LIBRARY):
        self.library = ctypes.CDLL(str(path))
        self.scratch = (ctypes.c_size_t * 1024)()

    def call(self, name, *args):
        error = ctypes.create_string_buffer(1 << 14)
        if getattr(self.library, f"fx_matrix_{name}")(*args, self.scratch, error):
            raise ValueError(error.value.decode())
        assert self.scratch[0] == 0, "buffers were left on the scratch"

    def multiply(self, c, a, b, adds=False):
        self.call("multiply_add" if adds else "multiply", view(c), view(a), view(b))
        return c

    def gram(self, a):
        gram = np.full((a.shape[1],) * 2, np.nan)
        self.call("gram", gram.ctypes, view(a))
        return gram

    def factor(self, name, n, *given):
        r, rank = np.full((n, n), np.nan), ctypes.c_size_t()
        self.call(name, r.ctypes, ctypes.byref(rank), *given)
        return r, rank.value

    def r_factor(self, a):
        return self.factor("cholesky", a.shape[1], self.gram(a).ctypes, ctypes.c_size_t(a.shape[1]))

    def qr(self, a):
        q = a.copy(order="K")
        return q, *self.factor("qr", q.shape[1], view(q))

    def svd(self, a):
        values, vectors = np.full(a.shape[1], np.nan), np.full((a.shape[1],) * 2, np.nan)
        self.call("svd", values.ctypes, vectors.ctypes, view(a))
        return values, vectors
