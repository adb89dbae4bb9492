"""A masked upload from Python, and the refusal of every other use of the stage."""

import pickle
from pathlib import Path

import pytest

import fx_pipelines
from fx_pipelines import InputError, MaskedPipeline, Receiver, Sender
from fx_pipelines._messages import downloads, roster_size
from support import assert_identical, gaussian, small_model
from support.decoder import decode
from support.masked_files import enrol, start, trained, upload

SPEC = "masked:roster=roster,key_file=a.key"


@pytest.mark.parametrize("state", [None, "a.state"])
def test_python_makes_the_upload_that_the_command_does(state):
    enrol()
    base, model = small_model(), trained(small_model(), 1)
    sender = Sender(downloads(SPEC), state=state)
    sender.adopt(base, 0)
    Path("up.pbuf").write_bytes(sender.send_masked(SPEC, model, base, weight=7, round=1))
    assert_identical(decode("up.pbuf"), decode(upload("a", model, start(base), 1, weight=7)))
    assert_identical(dict(sender.base), base)
    with pytest.raises(InputError, match="another update for round 1"):
        sender.send_masked(SPEC, trained(base, 2), base, weight=7, round=1)
    sender.send_masked(SPEC, trained(base, 2), base, weight=7, round=1, subject="version 2")


def test_the_roster_is_pinned_when_the_pipeline_is_made():
    enrol()
    pipeline = pickle.loads(pickle.dumps(MaskedPipeline(roster="roster")))
    enrol("ab")
    assert (roster_size(pipeline), roster_size("zstd")) == (3, 0)
    with pytest.raises(InputError, match="at least 3"):
        MaskedPipeline(roster="roster")


def test_downloads_are_exact_unless_down_is_set():
    enrol()
    base = {"w": gaussian(100, 100)}
    sizes = []
    for spec in SPEC, f"{SPEC},down=1":
        sender, receiver = Sender(downloads(spec)), Receiver(spec)
        receiver.receive(sender.send(base, 0))
        message = sender.send(trained(base, 1), 1)
        assert receiver.receive(message) == sender.base
        sizes.append(len(message))
    assert sizes[1] < 1500 < 20000 < sizes[0]


def test_nothing_else_sends_values_through_the_stage():
    enrol()
    pipeline, values = MaskedPipeline(roster="roster"), gaussian(10)
    for_init = MaskedPipeline(roster="roster", exact_init=True)
    for use in (
        lambda: pipeline.forward(values),
        lambda: for_init.backward(*for_init.forward(values)),
        lambda: Sender(pipeline),
        lambda: Sender("zstd").set_pipeline(pipeline),
    ):
        with pytest.raises(fx_pipelines.InputError, match="only a site's upload"):
            use()
    with pytest.raises(InputError, match="does not mask"):
        Sender("zstd").send_masked("zstd", {"w": values}, {"w": values}, weight=1, round=1)
