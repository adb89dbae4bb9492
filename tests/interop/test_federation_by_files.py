"""Three sites and a server that send only encrypted differences learn as well as an exact run.

Each party has a folder and a key pair. All have the first model before the bytes are counted.
"""

from pathlib import Path

import numpy as np

from interop import training
from support import fx, fx_json

ROUNDS = 16
SITES = [f"site{number}" for number in range(training.SITES)]


def exact_run(seed=0):
    """Returns the accuracy and the bytes of the values sent, with no part played by fx."""
    training.initialize("exact.npz", seed)
    for number in range(ROUNDS):
        for index, site in enumerate(SITES):
            training.train("exact.npz", f"{site}.npz", index, seed * ROUNDS + number)
        models = [dict(np.load(f"{site}.npz")) for site in SITES]
        average = {name: np.mean([model[name] for model in models], 0) for name in models[0]}
        np.savez("exact.npz", **average)
    size = sum(values.nbytes for values in average.values())
    return training.accuracy("exact.npz"), size * 2 * len(SITES) * ROUNDS


def run_as(party, *command):
    fx("model", *command, "--base", "model.npz", "--key-file", "key", "--force", cwd=party)


def send(party, spec, recipients):
    """Returns the bytes that all the recipients get."""
    keys = [word for name in recipients for word in ("--recipient", f"../{name}/key.pub")]
    message = f"../{party}.pbuf"
    run_as(
        party,
        "pack",
        "-i",
        "new.npz",
        "-o",
        message,
        "--pipeline",
        spec,
        "--residual",
        "lost",
        *keys,
    )
    return Path(party, message).stat().st_size * len(recipients)


def run_by_files(spec, seed=0):
    sent = 0
    for party in ["server", *SITES]:
        fx("key", "generate", "-o", f"{party}/key", "--pair")
        training.initialize(f"{party}/model.npz", seed)
    for number in range(ROUNDS):
        for index, site in enumerate(SITES):
            training.train(f"{site}/model.npz", f"{site}/new.npz", index, seed * ROUNDS + number)
            sent += send(site, spec, ["server"])
        run_as("server", "aggregate", *(f"../{site}.pbuf" for site in SITES), "-o", "new.npz")
        sent += send("server", spec, SITES)
        # The server too goes on from what it sent, and not from what it meant.
        for party in ["server", *SITES]:
            run_as(party, "save", "-i", "../server.pbuf", "-o", "next.npz")
            Path(party, "next.npz").replace(f"{party}/model.npz")
    return training.accuracy("site0/model.npz"), sent


def test_a_small_share_of_the_bytes_gives_the_same_accuracy():
    exact_accuracy, exact_bytes = exact_run()
    accuracy, sent = run_by_files("quantize:bits=0.25+encrypted")
    print(f"{accuracy:.4f} against {exact_accuracy:.4f}, with 1/{exact_bytes / sent:.0f}")

    assert exact_accuracy > 0.8
    assert accuracy >= exact_accuracy - 0.01
    assert sent <= exact_bytes / 64
    for party in ["server", *SITES]:
        fx("model", "diff", "server/model.npz", f"{party}/model.npz")
        for path in (f"{party}.pbuf", f"{party}/lost"):
            assert fx_json("model", "inspect", path, "--json")["pipeline"]["encrypted"]
