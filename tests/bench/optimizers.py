"""What each server optimizer does to accuracy, when no two sites have images of the same class.

It prints the table of fx-performance(7). Run it from tests/, where the faster NumPy is in reach:
`../build/tools/interop/bin/python -m bench.optimizers`.
"""

import contextlib
import tempfile

from interop import training
from support import fx

CLASSES = [(0, 1, 2, 3), (4, 5, 6), (7, 8, 9)]
SITES = [f"site{number}.npz" for number in range(len(CLASSES))]
REPORTED = (5, 10)
SETTINGS = ["sgd", "sgd --momentum 0.6", "adam", "yogi", "adagrad"]


def accuracies(settings):
    training.initialize("model.npz", seed=0)
    for number in range(1, REPORTED[-1] + 1):
        for site, path in enumerate(SITES):
            training.train("model.npz", path, site, number, CLASSES[site])
        in_place = ("--base", "model.npz", "-o", "model.npz", "--force", "--state", "state")
        fx("model", "aggregate", *SITES, *in_place, "--optimizer", *settings.split())
        if number in REPORTED:
            yield f"{training.accuracy('model.npz'):.1%}"


def main():
    print("| `--optimizer` |", *(f"{number} rounds |" for number in REPORTED))
    print("|---" * (len(REPORTED) + 1) + "|")
    for settings in SETTINGS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            print(f"| `{settings}` |", *(f"{each} |" for each in accuracies(settings)), flush=True)


if __name__ == "__main__":
    main()
