"""Parcels between a Hub and its Sites, as the adapters of all frameworks use them."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import History, InputError, MissingBaseError, Receiver, Snapshot, save_state
from fx_pipelines.federation import Hub, Kind, Parcel, Record, Resend, Site, join, split
from support import fx, gaussian, new_key

SPEC = "quantize:bits=1+encrypted:key_file=model.key"
MODEL = {"w": gaussian(200, 200), "mask": np.float32([-np.inf, 0]), "b": np.array([True, False])}
WHOLE, CODED = MODEL["w"].nbytes * 3 / 4, MODEL["w"].nbytes / 20
STEP = np.std(MODEL["w"]) / 50


@pytest.fixture(autouse=True)
def key():
    new_key()


def own(name):
    if not Path(f"{name}.key").exists():
        new_key(f"{name}.key")
    return f"quantize:bits=1+encrypted:key_file={name}.key"


def moved(model, seed):
    return {**model, "w": model["w"] + gaussian(200, 200, seed=100 + seed) / 50}


def parcel(round, arrays, kind=Kind.MODEL):
    return Parcel(round, {"model": Record(arrays, kind)})


def down(hub, site, model, round, **how):
    """Gives the model as the site holds it, and the bytes that took."""
    envelope = split(join(hub.pack(site.name, parcel(round, model), "train", **how)))
    return dict(site.unpack(envelope, "train").records["model"].arrays), sum(map(len, envelope))


def up(hub, site, arrays, round, kind=Kind.MODEL):
    envelope = site.pack(parcel(round, arrays, kind), "train")
    return dict(hub.unpack(site.name, envelope, "train", round).records["model"].arrays)


def test_every_kind_of_record_arrives_in_its_order():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    noise = {"z": gaussian(5000, seed=5), "a": np.arange(3)}
    records = {"net": Record(MODEL), "noise": Record(noise, Kind.EXACT), "none": Record({})}
    envelope = hub.pack("a", Parcel(3, records, {"rate": 0.1}, b"patient"), "train")
    assert not any(b"patient" in part or b"rate" in part for part in envelope)
    got = site.unpack(envelope, "train")
    assert (got.round, got.facts, got.data) == (3, {"rate": 0.1}, b"patient")
    assert [list(each.arrays) for each in got.records.values()] == [list(MODEL), ["z", "a"], []]

    trained = {"head": gaussian(300), **moved(MODEL, 0)}
    trained["w"] = trained["w"].astype(np.float16)
    gradient = {"w": gaussian(200, 200, seed=9) / 100}
    records = {"slope": Record(gradient, Kind.GUESS), "renamed": Record(trained, Kind.GUESS)}
    got = hub.unpack("a", site.pack(Parcel(3, records, weight=7), "train"), "train")
    assert [each.kind for each in got.records.values()] == [Kind.EXACT, Kind.MODEL]
    assert got.weight == 7
    assert Snapshot(got.records["slope"].arrays) == Snapshot(gradient)
    arrays = got.records["renamed"].arrays
    assert list(arrays.dtypes.items()) == list(Snapshot(trained).dtypes.items())
    np.testing.assert_array_equal(arrays["head"], trained["head"])
    assert 0 < np.std(arrays["w"] - trained["w"]) < STEP * 0.7
    line = hub.end_round()
    assert "'noise' went down exact, as asked [a]" in line
    assert "'slope' went up exact, as it is no update" in line
    assert "1 of 4 arrays of 'renamed' went up exact, as no model" in line


@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize("kind", [Kind.MODEL, Kind.UPDATE])
def test_a_server_with_its_own_model_gets_the_training_on_top_of_that(kind, state):
    hub = Hub(SPEC, rebase=True, state=state)
    site = Site(SPEC, "a", own="zstd+encrypted:key_file=" + own("a").rpartition("=")[2])
    hub.set_site("a", own("a"))
    down(hub, site, MODEL, 0, can_ask=False)
    hub.hear("a", site.hello())
    exact, step = moved(MODEL, 0), gaussian(200, 200, seed=3) / 50
    held, size = down(hub, site, exact, 1)
    assert size < CODED and np.std(held["w"] - exact["w"]) > STEP / 4
    if state:
        hub = Hub(SPEC, rebase=True, state=state, sites={"a": own("a")})
    if kind is Kind.UPDATE:
        np.testing.assert_allclose(up(hub, site, {"w": step}, 1, kind)["w"], step, atol=1e-6)
    else:
        got = up(hub, site, {**held, "w": held["w"] + step}, 1)
        np.testing.assert_allclose(got["w"], exact["w"] + step, atol=1e-6)
        assert list(got["mask"]) == [-np.inf, 0] and list(got["b"]) == [True, False]


def test_upload_refuses_a_difference_and_upload_update_takes_it():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    hub.publish(MODEL, 0)
    site.accept(hub.download())
    step = {"w": gaussian(200, 200, seed=3) / 50}
    with pytest.raises(InputError, match="upload_update"):
        site.upload(step, 0)
    got = hub.receive(site.upload_update(step, 0), 0, "a")
    assert np.std(got["w"] - MODEL["w"] - step["w"]) < STEP * 0.7
    assert len(site.upload(step, 0, is_model=True)) < CODED
    with pytest.raises(InputError, match="lacks"):
        site.upload_update({"other": step["w"]}, 0)


def test_restarts_cost_neither_the_model_nor_the_residual():
    def run(hub, site):
        model, sizes = MODEL, []
        for round in range(4):
            held, size = down(hub(), site(), model, round)
            model = moved(up(hub(), site(), moved(held, round), round), 10 + round)
            sizes.append(size)
        assert sizes[0] > WHOLE and max(sizes[1:]) < CODED
        return Snapshot(model)

    steady = Hub(SPEC), Site(SPEC, "a")
    want = run(lambda: steady[0], lambda: steady[1])
    assert run(lambda: Hub(SPEC, state="state"), lambda: Site(SPEC, "a", state="state")) == want

    for path in [Path("state"), *Path("state").rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0
        if path.is_file():
            with pytest.raises(InputError, match=r"encrypted|key"):
                Receiver("zstd").decode(path.read_bytes().removeprefix(b"start:"))
    Hub(SPEC, state="state").close()
    assert Site(SPEC, "a", state="state").model is not None
    Site(SPEC, "a", state="state").close()
    assert not Path("state").exists()


def test_a_restarted_hub_has_the_differences_that_a_site_missed():
    hub, site = Hub(SPEC, state="hub"), Site(SPEC, "a")
    hub.publish(MODEL, 0)
    site.accept(hub.download())
    for round in (1, 2):
        hub.publish(moved(hub.model, round), round)
    download = Hub(SPEC, state="hub").download(site.version)
    assert len(download.to_bytes()) < 2 * CODED
    assert site.accept(download) == hub.model


def test_a_run_that_starts_over_in_an_old_folder_begins_exactly():
    hub = Hub(SPEC, state="hub")
    hub.publish(moved(hub.publish(MODEL, 0), 0), 1)
    assert Hub(SPEC, state="hub").publish(MODEL, 0) == Snapshot(MODEL)


def test_a_site_that_diverges_is_seen_to_and_recovers():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    down(hub, site, MODEL, 0)
    assert np.isnan(up(hub, site, {"w": MODEL["w"] * np.nan}, 0, Kind.GUESS)["w"]).all()
    trained = moved(MODEL, 1)
    assert np.std(up(hub, site, trained, 1, Kind.GUESS)["w"] - trained["w"]) < STEP * 0.7


@pytest.mark.parametrize("party", ["hub", "site"])
@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_a_damaged_state_is_a_lost_one(party, harm, caplog):
    hub, site = Hub(SPEC, state="hub"), Site(SPEC, "a", state="site")
    down(hub, site, MODEL, 0)
    path = max(Path(party).glob("*/*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:100] if harm == "cut" else data)
    hub, site = Hub(SPEC, state="hub"), Site(SPEC, "a", state="site")
    hub.hear("a", site.hello())
    assert Snapshot(down(hub, site, moved(MODEL, 1), 1)[0]) == hub.model
    assert "Going on without the model" in caplog.text


@pytest.mark.parametrize("form", ["model", "path", "function"])
@pytest.mark.parametrize("can_ask", [False, True])
def test_a_site_begins_with_the_model_that_it_has(form, can_ask):
    save_state("start.pbuf", MODEL, 0, "zstd")
    fx("model", "save", "-i", "start.pbuf", "-o", "start.safetensors")
    start = {"model": MODEL, "path": "start.safetensors", "function": lambda: MODEL}[form]
    hub, site = Hub(SPEC), Site(SPEC, "a", start=start, state="state")
    if not can_ask:
        hub.hear("a", site.hello())
    held, size = down(hub, site, MODEL, 0, can_ask=can_ask)
    assert size < 1200 and list(held) == list(MODEL) and Snapshot(held) == Snapshot(MODEL)
    hub.publish(up(hub, site, moved(held, 0), 0), 1)
    late = Site(SPEC, "b", start=start)
    download = hub.download(late.version)
    assert len(download.to_bytes()) < CODED and late.accept(download) == hub.model


def test_another_start_gets_the_whole_model_and_the_log_says_why(caplog):
    other = moved(MODEL, 0)
    hub, site = Hub(SPEC), Site(SPEC, "a", start=other)
    with pytest.raises(MissingBaseError):
        down(hub, site, MODEL, 0, can_ask=True)
    with pytest.raises(Resend):
        hub.unpack("a", site.ask_again("train"), "train", 0)
    held, size = down(hub, site, MODEL, 0, can_ask=True)
    assert size > WHOLE and Snapshot(held) == Snapshot(MODEL)
    line = hub.end_round()
    assert "sent again" in line and f"start has the fingerprint {Snapshot(other).checksum}" in line
    assert "cannot begin with its start" in caplog.text


def test_a_site_may_be_further_on_than_the_hub_knows():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    up(hub, site, down(hub, site, MODEL, 0)[0], 0)
    for round in (1, 2):
        held, size = down(hub, site, moved(hub.model, round), round)
        assert size < round * CODED and Snapshot(held) == hub.model


def test_a_site_with_its_own_secret_is_neither_read_nor_forged():
    hub = Hub(SPEC, sites={"a": own("a"), "b": own("b")})
    a, b = (Site(SPEC, name, own=own(name)) for name in "ab")
    to_a, to_b = (hub.pack(name, parcel(0, MODEL), "train") for name in "ab")
    assert to_a[1] is to_b[1]
    a.unpack(to_a, "train"), b.unpack(to_b, "train")
    upload = a.pack(parcel(0, moved(MODEL, 0)), "train")
    assert hub.unpack("a", upload, "train").records
    for keys in (None, own("b")):  # All that site b has.
        with pytest.raises(InputError, match="key"):
            Hub(SPEC, sites={"a": keys}).unpack("a", upload, "train")
        with pytest.raises(InputError, match="key"):
            hub.unpack("a", Site(SPEC, "a", own=keys).pack(parcel(0, MODEL), "train"), "train")
        forged = Hub(SPEC, sites={"a": keys}).pack("a", parcel(0, moved(MODEL, 1)), "train")
        with pytest.raises(InputError, match="key"):
            a.unpack(forged, "train")
        with pytest.raises(InputError, match="not those that were sent"):
            a.unpack([to_a[0], forged[1]], "train")
    with pytest.raises(InputError, match="not one of"):
        hub.pack("c", parcel(0, MODEL), "train")


@pytest.mark.parametrize("shared", [SPEC, "zstd"])
def test_a_secret_that_is_none_is_refused(shared):
    fx("key", "generate", "--pair", "-o", "pair.key")  # Its public half lets anyone write.
    for spec in (shared, "quantize:bits=1", own("pair")):
        with pytest.raises(InputError, match="no secret of its own"):
            Site(shared, "a", own=spec)
        with pytest.raises(InputError, match="no secret of its own"):
            Hub(shared, sites={"a": spec})


def test_a_site_is_removed_and_the_keys_are_changed():
    hub = Hub(SPEC, state="hub", history="history", sites={"a": own("a"), "b": own("b")})
    a, b = (Site(SPEC, name, own=own(name), state="sites") for name in "ab")
    for site in (a, b):
        up(hub, site, moved(down(hub, site, MODEL, 0)[0], 0), 0)
    hub.remove_site("b")
    hub.set_pipeline(own("next"))
    hub.set_site("a", own("a2"))
    a.set_pipeline(own("next"), own("a2"))
    hub.publish(moved(MODEL, 1), 1)
    assert History("history", own("next")).load(1) == hub.model

    hub = Hub(own("next"), state="hub", sites={"a": own("a2"), "b": own("b")})
    a = Site(own("next"), "a", own=own("a2"), state="sites")
    held, size = down(hub, a, moved(MODEL, 1), 1)
    assert size < CODED and up(hub, a, moved(held, 2), 1)
    with pytest.raises(InputError, match="not one of"):
        hub.unpack("b", b.pack(parcel(1, MODEL), "train"), "train")
    with pytest.raises(InputError, match="key"):
        b.accept(hub.download(b.version))


def test_a_hub_that_has_just_restarted_changes_the_key_of_all_its_state(caplog):
    hub, site = Hub("quantize:bits=1", rebase=True, state="hub"), Site("quantize:bits=1", "a")
    for round in range(2):
        up(hub, site, down(hub, site, moved(MODEL, round), round)[0], round)
    Hub("quantize:bits=1", rebase=True, state="hub").set_pipeline(SPEC)
    site.set_pipeline(SPEC)
    for path in Path("hub").glob("*/*"):
        with pytest.raises(InputError, match=r"encrypted|key"):
            Receiver("zstd").decode(path.read_bytes().removeprefix(b"start:"))
    assert down(Hub(SPEC, rebase=True, state="hub"), site, moved(MODEL, 2), 2)[1] < CODED
    assert not caplog.text


def test_a_key_at_hand_does_not_let_a_plain_site_take_what_is_encrypted(monkeypatch):
    monkeypatch.setenv("FX_KEY_FILE", "model.key")
    with pytest.raises(InputError, match="in the clear"):
        down(Hub(SPEC), Site("quantize:bits=1", "a", state="site"), MODEL, 0)
    assert not Path("site").exists()
    assert Site(own("shared"), "a", own="quantize:bits=1+encrypted").hello()


def test_an_envelope_is_bound_and_whole():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    offer = hub.pack("a", parcel(0, MODEL), "train")
    site.unpack(offer, "train")
    upload = site.pack(parcel(0, moved(MODEL, 0)), "train")
    for wrong in (
        ("b", upload, "train"),
        ("a", upload, "score"),
        ("a", upload, "train", 1),
        ("a", offer, "train"),
        ("a", upload[:1], "train"),
        ("a", [*upload, b""], "train"),
        ("a", [], "train"),
        ("a", Site("zstd", "a").pack(parcel(0, MODEL), "train"), "train"),
    ):
        with pytest.raises(InputError):
            hub.unpack(*wrong)


def test_each_round_has_its_line_its_table_and_its_history(caplog):
    caplog.set_level(logging.INFO, "fx_pipelines")
    hub = Hub(SPEC, history="history", table=True)
    sites, model, sent, began = [Site(SPEC, name) for name in ("north", "south")], MODEL, [], []
    for round in range(2):
        sent.append(0)
        for seed, site in enumerate(sites):
            held, size = down(hub, site, model, round)
            trained = up(hub, site, moved(held, seed), round)
            sent[round] += size
        began.append(hub.model)
        model = trained
    began.append(hub.publish(model, 1))  # As for a last evaluation.
    hub.close()
    lines = [text for text in caplog.messages if ": down " in text]
    assert [line.split(" bytes")[0] for line in lines] == [
        f"Round {round}: down {size:,}" for round, size in enumerate(sent)
    ]
    assert lines[0].endswith("'model' went down whole, as the site holds none [north, south]")
    assert all(20 < float(ratio) < 32 for ratio in re.findall(r"\(([\d.]+)x\)", lines[1]))
    tables = [text for text in caplog.messages if "the sites' updates" in text]
    assert len(tables) == 2 and "south" in tables[1]
    assert [History("history", SPEC).load(round) for round in range(3)] == began


def test_the_line_says_what_took_more_than_its_bits():
    hub, site = Hub(SPEC), Site(SPEC, "a")
    held, _ = down(hub, site, {**MODEL, "ids": np.arange(20000)}, 0)
    ids = np.random.default_rng(0).integers(0, 2**40, 20000)
    up(hub, site, {**moved(held, 0), "ids": ids}, 0)
    assert re.search(r"'model' up: .*ids.*\[a\]", hub.end_round())


def test_a_run_that_ended_in_its_first_round_is_no_base_for_the_next():
    Hub(SPEC, state="hub").publish(MODEL, 0)
    other = {**MODEL, "w": gaussian(200, 200, seed=9)}
    assert Hub(SPEC, state="hub").publish(other, 0) == Snapshot(other)


def test_a_new_shared_key_leaves_a_site_its_own():
    hub, site = Hub(SPEC, sites={"a": own("a")}), Site(SPEC, "a", own=own("a"))
    for party in (hub, site):
        party.set_pipeline(own("next"))
    assert up(hub, site, down(hub, site, MODEL, 0)[0], 0)
    with pytest.raises(InputError, match="key"):
        Receiver(own("next")).decode(site.hello())


def test_no_secret_serves_twice():
    with pytest.raises(InputError, match="'a' and 'b' have the same secret"):
        Hub(SPEC, sites={"a": own("a"), "b": own("a")})
    hub = Hub(SPEC, sites={"a": own("a")})
    hub.set_site("a", own("a"))
    with pytest.raises(InputError, match="no secret of its own"):
        hub.set_pipeline(own("a"))


def test_a_removal_outlasts_a_state_that_does_not_open():
    Hub(SPEC, state="hub").remove_site("b")
    hub = Hub(own("other"), state="hub")
    assert hub.admits("a") and not hub.admits("b")
    hub.set_site("b")
    assert Hub(SPEC, state="hub").admits("b")


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_restarted_hub_knows_its_round(is_bare, caplog):
    caplog.set_level(logging.INFO)
    site = Site(SPEC, "a")
    trained = moved(down(Hub(SPEC, state="hub"), site, MODEL, 7)[0], 0)
    hub = Hub(SPEC, state="hub", table=True)
    if is_bare:
        hub.receive(site.upload(trained, 7), 7, "a")
    else:
        up(hub, site, trained, 7)
    assert hub.end_round().startswith("Round 7:")
    assert "Round 7: the sites' updates" in caplog.text


def test_an_upload_with_a_new_array_is_checked_and_logged():
    hub, site, extra = Hub(SPEC), Site(SPEC, "a"), {"new": np.ones(2)}
    trained = moved(down(hub, site, MODEL, 0)[0], 0)
    with pytest.raises(InputError, match="upload_update"):
        site.upload({"w": trained["w"] - MODEL["w"], **extra}, 0)
    hub.receive(site.upload({**trained, **extra}, 0), 0, "a")
    assert re.search(r"'model' went up exact, as .*\[a\]", hub.end_round())


def test_a_record_arrives_as_a_snapshot():
    hub, site = Hub(SPEC, state="hub"), Site(SPEC, "a", state="site")
    held = site.unpack(hub.pack("a", parcel(0, MODEL), "train"), "train").records["model"].arrays
    reply = hub.unpack("a", site.pack(parcel(0, moved(held, 0)), "train"), "train")
    assert held == hub.model
    assert isinstance(reply.records["model"].arrays, Snapshot)


def test_a_new_site_is_not_coded_against_another_groups_model():
    hub, other = Hub(SPEC), {**MODEL, "w": gaussian(200, 200, seed=9)}
    for name, model, round in [("a", MODEL, 0), ("b", MODEL, 0), ("c", other, 0), ("d", other, 1)]:
        site, record = Site(SPEC, name), hub.publish_for(name, model, round)
        task = site.unpack(hub.pack(name, Parcel(round, {"model": record}), "train"), "train")
        hub.hear(name, site.hello())
        assert Snapshot(task.records["model"].arrays) == Snapshot(model)
