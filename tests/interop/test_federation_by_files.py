"""Three sites and a server that send only encrypted differences learn as well as an exact run.

Each party has a folder and a key pair. All have the first model before the bytes are counted.
"""

from pathlib import Path

import numpy as np

from interop import training
from support import fx, fx_json

ROUNDS = 16
SITES = [f"site{number}" for number in range(training.SITES)]
PARTIES = ["server", *SITES]
READERS = [word for party in PARTIES for word in ("--key-file", f"../{party}/key.pub")]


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
    fx(*command, "--key-file", "key", cwd=party)


def send(party, command, spec, recipients):
    """Returns the bytes that all the recipients get."""
    keys = [word for name in recipients for word in ("--recipient", f"../{name}/key.pub")]
    difference = ("--base", "@last", "--pipeline", spec, "--residual", "lost")
    run_as(party, "model", *command, *difference, *keys, "-o", f"../{party}.pbuf", "--force")
    return Path(f"{party}.pbuf").stat().st_size * len(recipients)


def newest_model(party):
    run_as(party, "model", "save", "-i", "@last", "-o", "model.npz", "--force")
    return f"{party}/model.npz"


def run_by_files(spec, seed=0):
    sent = 0
    training.initialize("first.npz", seed)
    for party in PARTIES:
        fx("key", "generate", "-o", f"{party}/key", "--pair")
        run_as(party, "history", "add", "../first.npz")
    for number in range(ROUNDS):
        for index, site in enumerate(SITES):
            training.train(newest_model(site), f"{site}/new.npz", index, seed * ROUNDS + number)
            sent += send(site, ["pack", "-i", "new.npz"], spec, ["server"])
        sent += send("server", ["aggregate", *(f"../{site}.pbuf" for site in SITES)], spec, SITES)
        for party in PARTIES:
            run_as(party, "history", "add", "../server.pbuf", *READERS)
    return training.accuracy(newest_model("site0")), sent


def test_a_small_share_of_the_bytes_gives_the_same_accuracy():
    exact_accuracy, exact_bytes = exact_run()
    accuracy, sent = run_by_files("quantize:bits=0.25+encrypted")
    print(f"{accuracy:.4f} against {exact_accuracy:.4f}, with 1/{exact_bytes / sent:.0f}")

    assert exact_accuracy > 0.8
    assert accuracy >= exact_accuracy - 0.01
    assert sent <= exact_bytes / 64
    for party in PARTIES:
        fx("model", "diff", "site0/model.npz", newest_model(party))
        for path in (f"{party}.pbuf", f"{party}/lost"):
            assert fx_json("model", "inspect", path, "--json")["pipeline"]["encrypted"]
