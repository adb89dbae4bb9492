"""The folders in tests/data/v3 open with fx and by the manual, and work goes on from them."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import History, Optimizer, Receiver, Sender, average
from fx_pipelines.federation import Hub, Site
from support import DATA, assert_identical, fx, joined, kept, load, masked_site, proto, refused
from support.decoder import Compact, Envelope, checksum, decode, fingerprint
from support.decoder.version2 import BOUND, STATES_RESULT, TIED
from support.kept import BITS, KEY, SPEC, WEIGHTS, decoded, masked_spec, model, trained
from support.masked_files import error, key_id, mean, upload

FINGERPRINTS = json.loads((DATA / "v3/fingerprints.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(own_folder, caplog):
    kept.copy_here()
    yield
    assert not caplog.get_records("call"), "a state that does not open is only logged"


def compact(path):
    return Compact(proto.read(path).tensors)


def part_of(state, prefix):
    return {name[len(prefix) :]: each for name, each in state.items() if name.startswith(prefix)}


def test_every_file_has_a_fingerprint():
    assert kept.protos() == list(FINGERPRINTS)


@pytest.mark.parametrize("cpu", ["", "portable"])
def test_fx_opens(cpu, monkeypatch):
    monkeypatch.setenv("FX_CPU", cpu)
    bases = {option for path in FINGERPRINTS for option in kept.options_for(path)[len(KEY) :]}
    printed = fx("model", "hash", *FINGERPRINTS, *KEY, *sorted(bases)).stdout
    assert printed.split()[::2] == list(FINGERPRINTS.values())


def test_the_manual_suffices_to_open():
    assert {path: fingerprint(decoded(path)) for path in FINGERPRINTS} == FINGERPRINTS


def test_every_new_form_is_kept():
    assert [part.chunks[0][0] for part in compact("forms/steps.pbuf").parts] == [7, 7, 7]
    for name in "plain", "dither", "trellis":
        assert Envelope(proto.read(f"forms/lifts-{name}.pbuf").tensors[0]).chunks[0][0] == 7
    assert compact("forms/bound.pbuf").digests == BOUND
    assert compact("messages/1.pbuf").digests == BOUND | STATES_RESULT
    for path in "messages/0.pbuf", "messages/1.pbuf", "states/0.pbuf":
        assert [part.name for part in compact(path).parts if part.kind & TIED] == ["head"]


def test_a_residual_goes_on():
    owed = model(3)["embed"] + decoded("states/residual")["after/residual/embed"]
    kept.write("3.pbuf", model(3), 3)
    lossy = "--pipeline", "quantize:bits=2,min_size=0", "--residual", "states/residual"
    fx("model", "pack", "-i", "3.pbuf", "--base", "states/2.pbuf", *lossy, "-o", "out.pbuf")
    sent = decode("out.pbuf", base=model(2))["embed"]
    left = decoded("states/residual")["after/residual/embed"]
    np.testing.assert_allclose(sent + left, owed, atol=1e-7)


def test_the_optimizers_go_on():
    optimizers = {name: Optimizer(name, pipeline=SPEC) for name in ("adam", "yogi")}
    for number in 1, 2, 3:
        wanted = {
            name: average([model(number)], base=model(number - 1), optimizer=each)[0]
            for name, each in optimizers.items()
        }
    restored = Optimizer("yogi", pipeline=SPEC)
    restored.restore(Path("states/yogi").read_bytes())
    got = {"yogi": average([model(3)], base=model(2), optimizer=restored)[0]}
    kept.write("3.pbuf", model(3), 3)
    step = "--base", "states/2.pbuf", "--optimizer", "adam", "--state", "states/adam"
    assert "step 3," in fx("model", "aggregate", "3.pbuf", *step, "-o", "out.pbuf").stdout
    got["adam"] = load("out.pbuf")
    for name in optimizers:
        np.testing.assert_allclose(joined(got[name]), joined(wanted[name]), atol=1e-7)


def test_a_sender_and_a_receiver_go_on():
    before = decoded("states/sender")
    assert_identical(part_of(before, "after/base/"), decoded("messages/2.pbuf"))
    sender, receiver = Sender(SPEC, state="states/sender"), Receiver(SPEC)
    receiver.restore(Path("states/receiver").read_bytes())
    assert (receiver.base.round, receiver.base.subject) == (2, "the subject")
    got = receiver.receive(sender.send(model(3), 3))
    assert got.ties == {"head": "embed"}
    assert got == sender.base
    assert np.std(got["embed"] - model(3)["embed"]) < np.std(got["embed"] - model(2)["embed"])


def test_a_hub_its_site_and_its_history_go_on():
    rounds = [decoded(path) for path in sorted(Path("run/history").glob("*.pbuf"))]
    hub = Hub(SPEC, state="run/hub", history="run/history")
    site = Site(SPEC, "north", state="run/north")
    hub.publish(model(3), 3)
    download = hub.download(site.version)
    assert len(download.to_bytes()) < len(hub.download().to_bytes()) / 2
    rounds.append(dict(site.accept(download)))
    got = hub.receive(site.upload(model(4), 3), 3, "north")
    assert np.std(got["embed"] - model(4)["embed"]) < np.std(got["embed"] - model(3)["embed"])
    hub.close()
    history = History("run/history", SPEC)
    for number, wanted in enumerate(rounds):
        assert_identical(dict(history.load(number)), wanted)
    os.rename("run", "local_state")
    fx("history", "verify", "--strict", *KEY)


@pytest.mark.parametrize("number", [1, 2, 4])
def test_masked_uploads_give_the_sum_that_they_gave(number):
    os.chdir("masked")
    base_file, uploads = f"{number - 1}.pbuf", [f"{site}{number}.pbuf" for site in WEIGHTS]
    base, wanted = decode(base_file), decode(f"{number}.pbuf")
    fx("model", "aggregate", *uploads, "--base", base_file, "-o", "sum.pbuf")
    assert_identical(load("sum.pbuf"), wanted)

    site = masked_site.Site("c.key", "roster", BITS[number])
    own = site.upload(trained(base, "c"), base_file, number, WEIGHTS["c"], "own.pbuf")
    assert np.array_equal(*(decode(path)["fx.masked.header"] for path in (own, uploads[2])))
    assert [piece.name for piece in site.pieces if piece.is_twin] == ["head"] * (number > 1)
    assert any(piece.rank for piece in site.pieces) == (number == 2)
    fx("model", "aggregate", *uploads[:2], own, "--base", base_file, "-o", "with-own.pbuf")
    assert error(load("with-own.pbuf"), wanted, base) < 1e-3


def test_a_ledger_is_as_the_manual_says():
    os.chdir("masked")
    ledger = Path("a.key.used").read_bytes()
    assert ledger[:16] == b"fxused1\0" + bytes.fromhex(key_id("a"))
    entries = list(struct.iter_unpack("104s8s", ledger[16:]))
    assert [masked_site.digest(body)[:8] == check for body, check in entries] == [True] * 4
    roster = masked_site.digest(*masked_site.Site("a.key", "roster", 8).roster)
    header, words = (each.tobytes() for each in decode("a4.pbuf").values())
    sums = masked_site.digest(header[:-1]), masked_site.digest(header, words), roster
    wanted = struct.pack("<32s32s32sQ", *sums, checksum(trained(decode("3.pbuf"), "a")))
    assert entries[-1][0] == wanted


def test_masked_sites_go_on_and_their_ledgers_hold():
    os.chdir("masked")
    base, other = decode("4.pbuf"), ("-i", "4.pbuf", "--base", "3.pbuf", "--round", 4)
    how = "--pipeline", masked_spec("a"), "--weight", 1, "--residual", "a.lost"
    refused("model", "pack", *other, *how, "-o", "again.pbuf", saying="round 4")

    def owed():
        return sum(decode(f"{site}.lost")["after/residual/large"] for site in WEIGHTS)

    before, models = owed(), [trained(base, site) for site in WEIGHTS]
    uploads = [upload(s, each, "4.pbuf", 5, WEIGHTS[s]) for s, each in zip(WEIGHTS, models)]
    fx("model", "aggregate", *uploads, "--base", "4.pbuf", "-o", "5.pbuf")
    got, exact = load("5.pbuf"), mean(models, list(WEIGHTS.values()))
    assert got["count"] == 5 * 7
    kept_back = (owed() - before) / sum(WEIGHTS.values())
    assert before.any()
    np.testing.assert_allclose(got["large"] + kept_back, exact["large"], atol=1e-6)


def test_a_masked_run_goes_on():
    os.chdir("masked-run")
    hub = Hub(masked_spec(), state="hub")
    for number in 1, 2:
        models = []
        for name, weight in WEIGHTS.items():
            site = Site(masked_spec(name), name, state=name)
            start = dict(site.accept(hub.download(site.version)))
            models.append(trained(start, name))
            hub.collect(site.upload(models[-1], number, weight=weight), number, name)
        got, exact = hub.sum(WEIGHTS).model, mean(models, list(WEIGHTS.values()))
        assert got["count"] == 7 * (number + 1)
        del exact["count"]
        assert error(got, exact, start) < 0.3
        hub.publish(got, number + 1)
