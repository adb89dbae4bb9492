"""The CPU time of core/matrix/ beside NumPy's OpenBLAS and LAPACK, on one thread.

It prints the table of fx-performance(7). `make bench-matrices` runs it.
"""

import time
import timeit

import numpy as np

from support.matrix import Matrices

ours = Matrices()


def normal(*shape, dtype="f4"):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def product(a, b, rows_at_once=None):
    step = rows_at_once or len(a)
    c, parts = np.empty((step, b.shape[1]), a.dtype), np.split(a, len(a) // step)
    return (
        lambda: [ours.multiply(c, x, b) for x in parts],
        lambda: [np.matmul(x, b, out=c) for x in parts],
    )


def gram_in_doubles(a):
    wide = a.astype("f8")
    return wide.T @ wide


def contests():
    tile, tall, stack = normal(4096, 1024), normal(4096, 128), normal(160, 4096).T
    core = normal(160, 160, dtype="f8")
    return {
        "4096 x 1024 by 1024 x 128": product(tile, normal(1024, 128)),
        "128 x 4096, transposed, by 4096 x 1024": product(tall.T, tile),
        "4096 x 128 by 128 x 1024, 128 rows at a time": product(tall, normal(128, 1024), 128),
        "the same, 16 rows at a time": product(tall, normal(128, 1024), 16),
        "Gram matrix of 4096 x 160, in doubles": (
            lambda: ours.gram(stack),
            lambda: gram_in_doubles(stack),
        ),
        "R of 4096 x 160": (lambda: ours.r_factor(stack), lambda: np.linalg.qr(stack, mode="r")),
        "QR of 4096 x 128": (lambda: ours.qr(tall), lambda: np.linalg.qr(tall)),
        "SVD of 160 x 160, in doubles": (lambda: ours.svd(core), lambda: np.linalg.svd(core)),
    }


def main():
    print(f"{'milliseconds':48}{'fx':>9}{'NumPy':>9}")
    for name, both in contests().items():
        turns = [
            [timeit.timeit(f, timer=time.process_time, number=1) for f in both] for _ in range(9)
        ]
        print(f"{name:48}" + "".join(f"{1000 * t:9.1f}" for t in np.min(turns, axis=0)))


if __name__ == "__main__":
    main()
