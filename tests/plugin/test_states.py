"""One state: the command goes on from the library's and the reverse, and both from release 2's."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import InputError, Optimizer, Receiver, Sender, Snapshot, average
from fx_pipelines.federation import Hub, Site
from support import DATA, fx, load, read_safetensors

EXPECTED = json.loads((DATA / "states-2/expected.json").read_text())
LOSSY = "quantize:bits=2,min_size=0"
FINE = "quantize:bits=16,min_size=0"  # What it sends shows the residual, however it is coded.
SEALED = "+encrypted:key_file=shared.key"
KEY = ("--key-file", "shared.key")

either = pytest.mark.parametrize(
    ("suffix", "sealed"), [("", ""), ("-encrypted", SEALED)], ids=["plain", "encrypted"]
)


@pytest.fixture(autouse=True)
def in_a_copy(own_folder):
    shutil.copytree(DATA / "states-2", ".", dirs_exist_ok=True)
    os.chmod("shared.key", 0o600)


def model(number):
    return read_safetensors(f"{number}.safetensors")


def checksum(*options):
    return fx("model", "hash", "out.pbuf", *KEY, *options).stdout[:16]


def pack(state, sealed, number, spec=LOSSY):
    base = ("--base", f"{number - 1}.safetensors")
    given = ("-i", f"{number}.safetensors", *base, "--round", number, "--residual", state)
    fx("model", "pack", *given, "--pipeline", spec + sealed, "-o", "out.pbuf", "--force")
    return checksum(*base)


def step(state, sealed, number):
    given = (f"{number}.safetensors", "--base", f"stepped-{number - 1}.safetensors")
    how = ("--optimizer", "adam", "--state", state, "--pipeline", "zstd" + sealed)
    fx("model", "aggregate", *given, *how, "-o", "out.pbuf", "--force")
    return checksum()


def restored(party, path):
    party.restore(Path(path).read_bytes())
    return party


def send(sender, number):
    sender.base = model(number - 1)
    return sender.send(model(number), number)


def assert_sends(sent, number, residual):
    assert np.abs(residual).mean() > 1e-3
    np.testing.assert_allclose(sent["w"], model(number)["w"] + residual, atol=1e-4)


@either
@pytest.mark.parametrize("repeats", [False, True])
def test_the_commands_optimizer_goes_on_from_release_2(repeats, suffix, sealed):
    expected = EXPECTED["adam" + suffix]
    if repeats:
        assert step("adam" + suffix, sealed, 2) == expected["repeat"]
    assert step("adam" + suffix, sealed, 3) == expected["next"]


@either
@pytest.mark.parametrize(("number", "half"), [(2, "before"), (3, "after")])
def test_the_commands_residual_goes_on_from_release_2(number, half, suffix, sealed):
    residual = load("residual" + suffix, *KEY)[f"{half}/w"]
    pack("residual" + suffix, sealed, number, FINE)
    assert_sends(load("out.pbuf", "--base", f"{number - 1}.safetensors", *KEY), number, residual)


@either
def test_a_sender_and_a_receiver_go_on_from_release_2(suffix, sealed):
    sender = restored(Sender(FINE + sealed), "library-sender" + suffix)
    receiver = restored(Receiver(FINE + sealed), "library-receiver" + suffix)
    for base in (sender.base, receiver.base):
        assert base.checksum == EXPECTED["library-receiver" + suffix]["base"]
        assert (base.round, base.subject) == (2, "the subject")
    residual = load("library-sender" + suffix, *KEY)["residual/w"]
    assert_sends(receiver.receive(sender.send(model(3), 3)), 3, residual)


@either
def test_a_site_goes_on_from_release_2(suffix, sealed):
    site = restored(Site(FINE + sealed, "north"), "library-site" + suffix)
    assert site.version == EXPECTED["library-site" + suffix]["version"]
    two_sizes_and_version = 16 + len(site.version)
    Path("inner").write_bytes(Path("library-site" + suffix).read_bytes()[two_sizes_and_version:])
    received = Receiver(FINE + sealed).decode(site.upload(model(3), 3), bases=[model(0)])
    assert_sends(received, 3, load("inner", *KEY)["residual/w"])


@either
@pytest.mark.parametrize(("name", "settings"), [("adam", {}), ("sgd", {"momentum": 0.9})])
def test_an_optimizer_goes_on_from_release_2(name, settings, suffix, sealed):
    path = f"library-{name}{suffix}"
    optimizer = restored(Optimizer(name, pipeline=LOSSY + sealed, **settings), path)
    roles = {"steps": "opaque"}  # Release 2 let this counter go backwards.
    result, _ = average([model(0)], base=Snapshot(model(3)), optimizer=optimizer, roles=roles)
    assert result.checksum == EXPECTED[path]["next"]


@either
def test_a_sender_goes_on_from_the_residual_of_release_2s_command(suffix, sealed):
    sender = restored(Sender(FINE + sealed), "residual" + suffix)
    send(sender, 3)
    assert_sends(sender.base, 3, load("residual" + suffix, *KEY)["after/w"])


@either
def test_the_command_and_a_sender_take_turns(suffix, sealed):
    alone = Sender(LOSSY + sealed)
    for number in (1, 2, 2, 3):
        message = send(alone, number)
        if number == 2:
            sender = restored(Sender(LOSSY + sealed), "kept")
            send(sender, number)
            Path("kept").write_bytes(sender.save())
            assert sender.checksum == alone.checksum
        assert pack("kept", sealed, number) == alone.checksum
        alone.base = None
        if not sealed:
            assert Path("kept").read_bytes() == alone.save()
            assert len(message) < 1000


def test_an_upload_replaces_any_other_for_its_round():
    hub, (site, careful) = Hub(LOSSY), (Site(LOSSY, "north") for _ in range(2))
    hub.publish(model(0), 0)
    for each in (site, careful):
        each.accept(hub.download())
        each.upload(model(1), 0)
    site.upload({**model(2), "w": model(2)["w"] * np.float32(1000)}, 1)
    site.restore(site.save())
    for number in (1, 2):
        assert site.upload(model(number + 1), number) == careful.upload(model(number + 1), number)


def test_a_sender_refuses_an_earlier_round_until_it_is_rewound():
    sender = Sender(LOSSY)
    send(sender, 3)
    sender.base = model(0)
    state = sender.save()
    with pytest.raises(InputError, match="round 1 cannot follow round 3"):
        sender.send(model(1), 1)
    sender.rewind(3)
    assert sender.save() == state
    sender.rewind(1)
    assert sender.send(model(1), 1) == send(Sender(LOSSY), 1)


def test_a_hub_and_a_site_that_go_back_leave_their_residuals_behind():
    hub, site, fresh = Hub(LOSSY), Site(LOSSY, "north"), Site(LOSSY, "north")
    hub.publish(model(0), 39)
    sender = Sender(LOSSY)
    sender.base = hub.publish(model(1), 40)
    for each in (site, fresh):
        each.accept(hub.download())
    site.upload(model(2), 40)
    assert site.upload(model(3), 1) == fresh.upload(model(3), 1)
    sender.send(model(2), 1)
    assert hub.publish(model(2), 1) == sender.base
