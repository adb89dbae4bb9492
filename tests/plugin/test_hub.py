"""A federation with no framework, over a link that drops, repeats and delays messages."""

import numpy as np
import pytest

from fx_pipelines import InputError, MissingBaseError, average
from fx_pipelines.federation import NO_VERSION, Download, Hub, Site
from support import gaussian, new_key, small_model

SPEC = "quantize:bits=1+encrypted:key_file=model.key"


@pytest.fixture
def hub():
    new_key()
    hub = Hub(SPEC)
    hub.publish({**small_model(), "big": gaussian(200, 200)}, 0)
    return hub


def catch_up(site, hub):
    return site.accept(Download.from_bytes(hub.download(site.version).to_bytes()))


def moved(model, seed):
    return {name: w + gaussian(*w.shape, seed=seed) / 50 for name, w in model.items()}


def advance(hub, rounds):
    for _ in range(rounds):
        hub.publish(moved(hub.model, hub.model.round), hub.model.round + 1)


def test_training_converges_over_a_bad_link(hub):
    random, goal = (
        np.random.default_rng(0),
        moved(hub.model, 99)["big"] + gaussian(200, 200, seed=7),
    )
    sites = [Site(SPEC, name) for name in "abc"]
    start, late = np.linalg.norm(hub.model["big"] - goal), []
    for round in range(60):
        uploads = []
        for number, site in enumerate(sites):
            luck = random.random()
            if luck < 0.1:  # The download is lost.
                continue
            if luck < 0.15:  # The site restarts with nothing.
                site = sites[number] = Site(SPEC, site.name)
            download = hub.download(site.version)
            site.accept(download)
            model = dict(site.accept(download))
            assert site.model == hub.model
            model["big"] += (goal - model["big"]) / (10 + number)
            message = site.upload(model, round)
            if luck > 0.9:
                late.append((message, site.name, round))
            else:
                uploads.append(hub.receive(message, round, site.name))
                assert hub.receive(message, round, site.name) == uploads[-1]
        for message, name, _ in (each for each in late if each[2] < round):
            with pytest.raises(InputError, match="its round is"):
                hub.receive(message, round, name)
        if uploads:
            hub.publish(average(uploads)[0], round + 1)
    assert len(late) > 5
    assert np.linalg.norm(hub.model["big"] - goal) < 0.05 * start


def test_a_site_gets_only_what_it_lacks(hub):
    site = Site(SPEC, "a")
    whole = len(hub.download().messages[0])
    catch_up(site, hub)
    assert hub.download(site.version).messages == ()
    advance(hub, 3)
    missed = hub.download(site.version).messages
    assert len(missed) == 3
    assert missed[-1] is hub.difference
    assert sum(map(len, missed)) < whole / 4
    assert catch_up(site, hub) == hub.model
    advance(hub, 40)
    assert len(hub.download(site.version).messages) == 1
    assert catch_up(site, hub) == hub.model


def test_the_same_model_is_coded_once(hub):
    model = moved(hub.model, 1)
    decoded, version = hub.publish(model, 1), hub.version
    assert hub.publish(model, 1) == hub.publish(dict(decoded), 2) == decoded
    assert hub.version == version


def test_a_site_with_another_base_is_noticed_and_unharmed(hub):
    other, site = Hub(SPEC), Site(SPEC, "a")
    other.publish(moved(hub.model, 1), 0)
    held, version = catch_up(site, other), hub.version
    advance(hub, 1)
    for download in (hub.download(version), Download(hub.version, ())):
        with pytest.raises(MissingBaseError):
            site.accept(download)
    assert site.model == held
    with pytest.raises(MissingBaseError):
        hub.receive(site.upload(moved(held, 2), 1), 1, "a")
    assert site.accept(hub.download(NO_VERSION)) == hub.model


def test_a_straggler_of_one_round_still_decodes(hub):
    site = Site(SPEC, "a")
    message = site.upload(moved(catch_up(site, hub), 1), 0)
    want = hub.receive(message, 0, "a")
    advance(hub, 1)
    assert hub.receive(message, 0, "a") == want
    advance(hub, 1)
    with pytest.raises(MissingBaseError):
        hub.receive(message, 0, "a")


def test_a_message_is_bound_to_its_sender_channel_and_key(hub):
    site = Site(SPEC, "a")
    model = catch_up(site, hub)
    with pytest.raises(InputError, match="subject"):
        hub.receive(site.upload(model, 0), 0, "b")
    with pytest.raises(InputError, match="subject"):
        hub.receive(Site(SPEC, "a", "optimizer").upload(model, 0), 0, "a")
    with pytest.raises(InputError, match="not encrypted"):
        hub.receive(Site("zstd", "a").upload(model, 0), 0, "a")


def test_a_new_array_travels_exactly(hub):
    site = Site(SPEC, "a")
    grown = {**catch_up(site, hub), "new": gaussian(5000)}
    np.testing.assert_array_equal(hub.receive(site.upload(grown, 0), 0, "a")["new"], grown["new"])
    hub.publish(grown, 1)
    np.testing.assert_array_equal(catch_up(site, hub)["new"], grown["new"])


def test_a_restored_site_goes_on_with_its_residual(hub):
    site, again = Site(SPEC, "a"), Site(SPEC, "a")
    trained = moved(catch_up(site, hub), 1)
    first = hub.receive(site.upload(trained, 0), 0, "a")
    state = site.save()
    again.restore(state)
    assert hub.download(again.version).messages == ()
    seconds = [hub.receive(each.upload(trained, 1), 1, "a") for each in (site, again)]
    assert seconds[0] == seconds[1] != first
    for size in (0, 5, 20, len(state) - 1):
        with pytest.raises(InputError):
            again.restore(state[:size])
