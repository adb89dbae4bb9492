"""Python sums masked uploads as the command does, and the map goes wherever the sum goes."""

from pathlib import Path

import pytest

import fx_pipelines
from fx_pipelines import (
    History,
    InputError,
    MaskedUpload,
    Optimizer,
    Receiver,
    Sender,
    Snapshot,
    average,
)
from support import fx, fx_json, new_key
from support.masked_files import enrol, start, train_all


@pytest.fixture
def uploads(own_folder):
    enrol()
    return {path: Path(path).read_bytes() for path in train_all(start(), 1, weights=[1, 2, 4])[0]}


@pytest.fixture
def base(uploads):
    return Snapshot.open("round0.pbuf")


def test_the_same_sum_and_map_as_the_command(uploads, base):
    fx("model", "aggregate", *uploads, "--base", "round0.pbuf", "-o", "round1.pbuf")
    model, report = average(uploads, base=base, round=1)
    assert model == Snapshot.open("round1.pbuf")
    assert model._map == fx_json("model", "inspect", "round1.pbuf", "--json")["metadata"]["fx.map"]
    assert [(site.name, site.weight) for site in report.sites] == [("the sum", 7)]
    opened = [MaskedUpload(message, round=1) for message in uploads.values()]
    stepped, _ = average(opened, base=base, optimizer=Optimizer("adam"))
    assert stepped != model and stepped._map == model._map
    assert not average([model], base=base)[0]._map


def test_refusals(uploads, base):
    one = uploads["a.pbuf"]
    for saying, call in {
        "1 of its 3 uploads": lambda: average([one], base=base),
        "its own weight": lambda: average(uploads, [1, 2, 4], base=base),
        "needs single sites": lambda: average(uploads, base=base, method="median"),
        "the table": lambda: fx_pipelines.report(uploads, base=base),
        "'site 2' is not": lambda: average([one, base], base=base),
        "its round is 1": lambda: MaskedUpload(one, round=2),
        "not a masked upload": lambda: MaskedUpload(Path("round0.pbuf").read_bytes()),
    }.items():
        with pytest.raises(InputError, match=saying):
            call()
    for call in (
        lambda: fx_pipelines.load("a.pbuf"),
        lambda: fx_pipelines.load_state("a.pbuf", "zstd"),
        lambda: Snapshot.open("a.pbuf"),
        lambda: Receiver("zstd").receive(one),
    ):
        with pytest.raises(InputError, match="one site's masked upload"):
            call()


@pytest.mark.parametrize("state", [None, "sender.state"])
@pytest.mark.parametrize(
    "spec", ["zstd", "quantize:bits=1", "quantize+encrypted:key_file=model.key"]
)
def test_the_map_travels(uploads, base, spec, state):
    new_key()
    model, _ = average(uploads, base=base, round=1)
    sender, receiver = Sender(spec, state=state), Receiver(spec)
    receiver.receive(sender.send(base, 0))
    message = sender.send(model, 1)
    sender_again, receiver_again = Sender(spec), Receiver(spec)
    history = History("history", spec)
    history.add(base, 0)
    history.add(receiver.receive(message), 1, message=message)
    sender_again.restore(sender.save())
    receiver_again.restore(receiver.save())
    holders = [sender, receiver, sender_again, receiver_again, Sender(spec, state=state)]
    for holder in holders if state else holders[:-1]:
        assert holder.base._map == model._map
    assert Receiver(spec).decode(sender.whole(), lazy=True)._map == model._map
    assert history.load(1)._map == model._map != ""

    assert not receiver.receive(sender.send(dict(model), 2))._map
    assert not sender.base._map
