"""Tied weights are stored and sent once, and come back tied."""

import os

import numpy as np
import pytest

from fx_pipelines import InputError, Optimizer, Receiver, Sender, Snapshot, average
from fx_pipelines.federation import Hub, Parcel, Record, Site
from support import (
    CHUNK,
    assert_identical,
    decoder,
    fingerprint_of,
    fx,
    gaussian,
    new_key,
    pack,
    proto,
    write_plan,
)
from support.decoder.tensor import version_of
from support.roster import new_roster

TIES = {"head": "embed"}
SPECS = ["zstd", "quantize:bits=1", "quantize:bits=2+encrypted:key_file=model.key"]


def tied(model):
    return {**model, "head": model["embed"]}


def moved(model, seed):
    once = {name: model[name] for name in ("embed", "layer")}
    return {name: w + gaussian(*w.shape, seed=seed) / 50 for name, w in once.items()}


def apart(model):
    return {name: values.copy() for name, values in model.items()}


ONCE = {"embed": gaussian(CHUNK // 200, 256), "layer": gaussian(64, 64, seed=1)}


@pytest.mark.parametrize("state", [None, "sender.state"])
@pytest.mark.parametrize("spec", SPECS)
def test_a_twin_costs_only_its_name(spec, state, tmp_path):
    new_key()
    sender, single, receiver = Sender(spec, state=state), Sender(spec), Receiver(spec)
    model, base = ONCE, None
    for round in range(3):
        message = sender.send(tied(model), round)
        assert len(message) < len(single.send(model, round)) * 1.002 + 50
        got = receiver.receive(message)
        assert got.ties == sender.base.ties == TIES
        assert got == sender.base == Snapshot(apart(got))
        (tmp_path / "message.pbuf").write_bytes(message)
        assert_identical(
            decoder.decode(tmp_path / "message.pbuf", "model.key", base=base), dict(got)
        )
        base = got.arrays()
        assert base["head"] is base["embed"]
        model = moved(base, round + 2)
    assert len(sender.save()) < 1.01 * len(single.save())
    restored = Sender(spec)
    restored.restore(sender.save())
    assert restored.base.ties == TIES


def test_ties_may_come_and_go():
    sender, receiver = Sender("zstd"), Receiver("zstd")
    split = {**ONCE, "head": ONCE["embed"] * 2}
    for round, model in enumerate([split, tied(ONCE), split, apart(tied(ONCE))]):
        got = receiver.receive(sender.send(model, round))
        assert_identical(dict(got), model)
        assert got.ties == (TIES if round == 1 else {})


def test_only_the_same_view_of_memory_is_a_twin():
    w = gaussian(8, 8)
    model = {"a": w.T, "b": w, "c": w.T, "d": w.ravel(), "e": w.view(np.int32), "f": w.T}
    snapshot = Snapshot({**model, "none": w[:0], "nothing": w[:0]})
    assert snapshot.ties == {"c": "a", "f": "a"}
    assert snapshot.only(["f", "b", "c"]).ties == {"c": "f"}
    assert_identical(dict(snapshot.only(model)), apart(model))


def test_either_name_excludes_both():
    spec = "quantize:bits=1,exclude=head"
    sender, receiver, model = Sender(spec), Receiver(spec), tied(moved(ONCE, 2))
    receiver.receive(sender.send(tied(ONCE), 0))
    assert np.array_equal(receiver.receive(sender.send(model, 1))["head"], model["head"])


@pytest.mark.parametrize("method", ["weighted-average", "median"])
def test_an_average_is_tied_only_if_every_site_agrees(method):
    sites = [tied(moved(ONCE, seed)) for seed in (2, 3, 4)]
    options = {"base": tied(ONCE), "method": method}
    loose = Optimizer("adam")
    optimizer = Optimizer("adam")
    result = average([apart(sites[0]), *sites[1:]], optimizer=optimizer, **options)[0]
    expected = average(
        list(map(apart, sites)), base=apart(tied(ONCE)), method=method, optimizer=loose
    )[0]
    assert (result.ties, expected.ties) == (TIES, {})
    assert result == expected
    assert len(optimizer.save()) < 0.6 * len(loose.save())
    sites[2]["head"] = moved(ONCE, 5)["embed"]
    assert average(sites, **options)[0].ties == {}


def test_a_federation_keeps_its_ties():
    hub, sites = Hub(SPECS[1]), [Site(SPECS[1], name) for name in "ab"]
    hub.publish(tied(ONCE), 0)
    for round in range(3):
        uploads = []
        for seed, site in enumerate(sites):
            model = site.accept(hub.download(site.version))
            assert model.ties == TIES
            message = site.upload(tied(moved(model, 2 + seed + 2 * round)), round)
            assert len(message) < 1.05 * sum(w.size for w in ONCE.values()) / 8
            uploads.append(hub.receive(message, round, site.name))
        hub.publish(average(uploads)[0], round + 1)


@pytest.mark.parametrize(("twin", "shape"), [(2, None), (9, None), (1, None), (0, [1, 1])])
def test_a_bad_tie_is_refused(twin, shape, tmp_path):
    (tmp_path / "m.pbuf").write_bytes(Sender("zstd").send(tied(ONCE), 0))
    file = decoder.Compact(proto.read(tmp_path / "m.pbuf").tensors)
    file.parts[2].twin, file.parts[2].shape = twin, shape or file.parts[2].shape
    with pytest.raises(InputError, match="tie"):
        Receiver("zstd").receive(file.serialize().SerializeToString())


@pytest.mark.parametrize("spec", SPECS[:2])
def test_the_command_line_keeps_ties(spec, tmp_path):
    sender = Sender("zstd")
    (tmp_path / "base.pbuf").write_bytes(sender.send(tied(ONCE), 0))
    (tmp_path / "new.pbuf").write_bytes(sender.exact(tied(moved(ONCE, 2)), 1))
    fx("model", "save", "-i", tmp_path / "new.pbuf", "-o", "new.pt")
    residual = () if spec == "zstd" else ("--residual", "r.state")
    base = ("--base", tmp_path / "base.pbuf")
    fx("model", "pack", "-i", "new.pt", "-o", "step.pbuf", "--pipeline", spec, *base, *residual)
    fx("model", "aggregate", "step.pbuf", "new.pt", *base, "--round", 2, "-o", "mean.pt")
    assert Snapshot.open("mean.pt").ties == TIES
    fx("model", "save", "-i", "step.pbuf", *base, "-o", "step.pt")
    assert Snapshot.open("step.pt").ties == TIES
    again = fx("model", "pack", "-i", "step.pbuf", "-o", "again.pbuf", "--pipeline", spec, *base)
    assert "lossy already" not in again.stderr
    assert fingerprint_of("again.pbuf", *base) == fingerprint_of("step.pt")
    fx("history", "add", tmp_path / "base.pbuf")
    fx("history", "add", "step.pbuf", "--round", 1)
    for round in range(2):
        fx("model", "save", "-i", f"@{round}", "-o", f"{round}.pt")
        assert Snapshot.open(f"{round}.pt").ties == TIES
    fx(
        "model",
        "pack",
        "-i",
        "step.pbuf",
        "-o",
        "head.pbuf",
        "--pipeline",
        spec,
        *base,
        "--exclude",
        "embed",
    )
    fx("model", "save", "-i", "head.pbuf", *base, "-o", "head.pt")
    assert np.allclose(Snapshot.open("head.pt")["head"], Snapshot.open("step.pt")["head"], atol=0.1)


@pytest.mark.parametrize("spec", ["zstd", "quantize:bits=4"])
def test_a_whole_model_has_its_twin_once_unless_it_is_for_openfl(spec, tmp_path):
    (tmp_path / "sent.pbuf").write_bytes(Sender("zstd").send(tied(ONCE), 0))
    fx("model", "save", "-i", tmp_path / "sent.pbuf", "-o", "tied.pt")
    fx("model", "pack", "-i", "tied.pt", "-o", "tied.pbuf", "--pipeline", spec)
    assert os.path.getsize("tied.pbuf") < 1.001 * os.path.getsize(pack(ONCE, spec))
    assert Snapshot.open("tied.pbuf").ties == TIES
    assert_identical(decoder.decode("tied.pbuf"), dict(Snapshot.open("tied.pbuf")))

    write_plan()
    fx("model", "pack", "-i", "tied.pt", "-o", "init.pbuf", "--pipeline", spec)
    assert {version_of(tensor) for tensor in proto.read("init.pbuf").tensors} == {1}
    model = decoder.decode("init.pbuf")
    assert np.array_equal(model["head"], model["embed"])


def test_masked_uploads_leave_a_twin_out_once_a_sum_has_shown_it():
    new_roster("abc")
    spec = "masked:roster=roster,bits=8"
    hub = Hub(spec, state="hub")
    sites = [Site(f"{spec},key_file={name}.key", name, state=name) for name in "abc"]
    model = tied(ONCE)

    def reply(site, round, trained):
        site.unpack(hub.pack(site.name, Parcel(round, {"m": Record(model)}), "train"), "train")
        return site.pack(Parcel(round, {"m": Record(trained)}, weight=1), "train")

    for round in range(3):
        trained = [tied(moved(model, 2 + 3 * round + i)) for i in range(3)]
        for site, own in zip(sites, trained):
            envelope = reply(site, round, own)
            hub.unpack(site.name, envelope, "train", round)
        assert round == 0 or sum(map(len, envelope)) < 1.02 * sum(w.size for w in ONCE.values())
        true, before = np.mean([own["head"] for own in trained], 0), model["head"]
        model = hub.sum("abc").model
        assert model.ties == TIES
        assert np.std(model["head"] - true) < 0.15 * np.std(true - before)
    with pytest.raises(InputError, match="'head' is tied to 'embed'"):
        reply(sites[0], 3, {**moved(model, 20), "head": model["head"]})


def test_a_copy_has_the_checksum_of_its_source():
    """A copy sums its chunks as they arrive, and no twin's do. Empty tensors share an address."""
    empty = {name: np.zeros((0, 3), np.float32) for name in ("none", "nothing")}
    model = {**tied(ONCE), **empty, "steps": np.array(7)}
    assert Snapshot(model).checksum == Snapshot.over(apart(model)).checksum
