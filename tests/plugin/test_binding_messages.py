"""An encrypted message is bound to its base, and to its result, by more than their checksums."""

import pytest

from fx_pipelines import MissingBaseError, Receiver, Sender
from support import assert_identical, new_key, twins

BASE, TWIN = twins()
NEW = {**BASE, "head": BASE["head"] + 1}


@pytest.fixture
def spec():
    return f"zstd+encrypted:key_file={new_key()}"


def holding(spec, model):
    receiver = Receiver(spec)
    receiver.receive(Sender(spec).send(model, 0))
    return receiver


def step(spec, old, new):
    sender = Sender(spec)
    sender.send(old, 0)
    return sender.send(new, 1)


def test_a_base_with_the_same_checksum_is_passed_over(spec):
    message, receiver = step(spec, BASE, NEW), holding(spec, TWIN)
    with pytest.raises(MissingBaseError):
        receiver.receive(message)
    assert_identical(dict(receiver.decode(message, bases=[BASE])), NEW)


def test_a_repeat_is_known_by_more_than_its_checksum(spec):
    message = step(spec, NEW, BASE)
    assert_identical(dict(holding(spec, BASE).receive(message)), BASE)
    with pytest.raises(MissingBaseError):
        holding(spec, TWIN).receive(message)
