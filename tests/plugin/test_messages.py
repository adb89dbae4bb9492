"""Senders and receivers, with messages that are dropped, repeated, late and damaged."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fx_pipelines
from fx_pipelines import InputError, MissingBaseError, Receiver, Sender, Snapshot
from support import CHUNK, assert_identical, every_dtype, fx, new_key

LOSSY = "quantize:bits=1"


@pytest.fixture
def secret():
    return f"encrypted:key_file={new_key()}"


def noise(seed, shape=(200, 100)):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def model_of(round, shape=(200, 100)):
    return {"w": noise(0, shape) + 0.01 * noise(round + 1, shape), "steps": np.array(round)}


def refusal(receiver, message, **demand):
    before = receiver.checksum
    with pytest.raises(InputError) as caught:
        receiver.receive(message, **demand)
    assert receiver.checksum == before
    return caught.value


def test_a_federation_reaches_its_goal_with_absent_and_restarting_sites(secret):
    spec = f"{LOSSY}+{secret}"
    goals = [noise(1) + 0.1 * noise(2 + site) for site in range(3)]
    down, updates = Sender(spec), Receiver(spec)
    states = [(Receiver(spec).save(), Sender(spec).save())] * 3
    model, wholes = {"w": noise(0)}, 0

    for round in range(32):
        message, trained = down.send(model, round, "model"), []
        assert round == 0 or len(message) < model["w"].nbytes / 24
        for site, goal in enumerate(goals):
            if (round, site) == (3, 1):
                continue
            inbox, up = Receiver(spec), Sender(spec)
            inbox.restore(states[site][0])
            up.restore(states[site][1])
            try:
                up.base = inbox.receive(message, round, "model")
            except MissingBaseError:
                up.base = inbox.receive(down.whole(), round, "model")
                wholes += 1
            assert inbox.checksum == down.checksum
            assert_identical(dict(inbox.base), dict(down.base))
            reply = up.send({"w": (up.base["w"] + goal) / 2}, round, f"site {site}")
            assert len(reply) < goal.nbytes / 24
            trained.append(updates.decode(reply, round, f"site {site}", bases=[down.base]))
            assert trained[-1] == up.base
            up.base = None
            states[site] = inbox.save(), up.save()
        model = {"w": np.mean([each["w"] for each in trained], axis=0)}

    assert wholes == 1 and updates.base is None
    assert np.std(model["w"] - np.mean(goals, axis=0)) < 0.05


def test_the_residual_makes_up_for_what_was_lost_and_is_saved():
    def drift(residual):
        sender, step = Sender(LOSSY, residual=residual), noise(1)
        sender.base = {"w": np.zeros_like(step)}
        for round in range(16):
            sender.send({"w": sender.base["w"] + step}, round)
            state, sender = sender.save(), Sender(LOSSY, residual=residual)
            sender.restore(state)
        return np.std(sender.base["w"] - 16 * step)

    assert drift(True) < drift(False) / 4


def test_repeated_late_and_straggling_messages():
    sender, receiver, messages, bases = Sender(LOSSY), Receiver(LOSSY), [], []
    for round in range(4):
        messages.append(sender.send(model_of(round), round, "model"))
        bases.append(sender.base)
        for _ in range(2):
            got = receiver.receive(messages[-1])
            assert (got, got.round, got.subject) == (sender.base, round, "model")

    assert_identical(dict(receiver.receive(messages[0])), model_of(0))
    assert receiver.checksum == sender.checksum
    error = refusal(receiver, messages[2])
    assert isinstance(error, MissingBaseError) and bases[1].checksum in str(error)
    assert isinstance(refusal(Receiver(LOSSY), messages[1]), MissingBaseError)
    assert receiver.decode(messages[2], bases=bases[:2]) == bases[2]
    assert receiver.checksum == sender.checksum


def test_an_unchanged_model_costs_little_and_has_its_own_round():
    sender, receiver = Sender("zstd"), Receiver("zstd")
    receiver.receive(sender.send(model_of(0), 0))
    again = sender.send(model_of(0), 1)
    assert len(again) < 200 and receiver.receive(again).round == receiver.base.round == 1


@pytest.mark.parametrize("encrypts", [False, True])
def test_damage_never_passes_for_a_model_or_a_missing_base(secret, encrypts):
    spec = f"zstd+{secret}" if encrypts else "zstd"
    sender, receiver = Sender(spec), Receiver(spec)
    receiver.receive(sender.send(model_of(0, 9), 0))
    message = sender.send(model_of(1, 9), 1, "model")
    for at in range(len(message)):
        changed = message[:at] + bytes([message[at] ^ 1]) + message[at + 1 :]
        assert type(refusal(receiver, changed)) is InputError
        assert type(refusal(receiver, message[:at])) is InputError
    assert receiver.receive(message) == sender.base


def test_a_heading_can_be_demanded_and_plain_text_is_refused(secret):
    sender, receiver = Sender(f"{LOSSY}+{secret}"), Receiver(secret)
    metrics = {"loss": np.float64(0.1), "counts": np.arange(3000.0)}
    message = sender.exact(metrics, 7, "metrics from north")
    assert sender.base is None and b"north" not in message
    assert "not 'metrics'" in str(refusal(receiver, message, subject="metrics"))
    assert "round is 7, not 8" in str(refusal(receiver, message, round=8))
    assert "not encrypted" in str(refusal(receiver, Sender("zstd").exact(metrics, 7)))
    got = receiver.decode(message, 7, "metrics from north")
    assert_identical(dict(got), {name: np.asarray(value) for name, value in metrics.items()})
    assert len(sender.exact({"loss": 0.1}, 7, "metrics from north")) < 300


def test_a_state_is_private_and_a_bad_one_changes_nothing(secret):
    sender, plain = Sender(secret), Sender("zstd")
    sender.send(model_of(0), 5, "the subject")
    state, checksum = sender.save(), sender.checksum
    assert b"the subject" not in state
    with pytest.raises(InputError, match="it is encrypted"):
        plain.restore(state)
    for bad in [b"", state[:-1], plain.save(), Receiver(secret).save(), sender.whole()]:
        with pytest.raises(InputError, match="saved state"):
            sender.restore(bad)
        assert sender.checksum == checksum
    sender.base = None
    sender.restore(state)
    assert (sender.checksum, sender.base.round, sender.base.subject) == (checksum, 5, "the subject")


@pytest.mark.parametrize(
    ("arrays", "round", "subject", "message"),
    [
        ({}, 1, "", "at least one array"),
        ({"w": np.array(["text"])}, 1, "", "tensor 'w': fx has no dtype"),
        ({"a\0b": 1}, 1, "", "NUL"),
        ({"w": np.full(9, 1e300)}, 1, "", "float32"),
        (model_of(2), -1, "", "the round is -1"),
        (model_of(2), 1, "x" * 5000, "subject is longer"),
    ],
)
def test_a_failed_send_changes_nothing(arrays, round, subject, message):
    sender = Sender(f"{LOSSY},narrow=true")
    with pytest.raises(InputError, match="no base"):
        sender.whole()
    sender.send(model_of(0), 0)
    sender.send(model_of(1), 1)
    state = sender.save()
    with pytest.raises(InputError, match=message):
        sender.send(arrays, round, subject)
    assert sender.save() == state


def test_openfls_pipelines_cannot_send():
    with pytest.raises(InputError, match="cannot send a difference"):
        Sender("kc")


@pytest.mark.parametrize("spec", ["zstd", LOSSY])
def test_every_dtype_and_changing_names(spec):
    first = {**every_dtype(), "empty": np.zeros((0, 3), np.float32), "scalar": np.array(1.5)}
    second = {name: np.roll(array, 1) for name, array in first.items()}
    third = {"new": noise(3, CHUNK + 5), "scalar": np.arange(4), "empty": first["empty"]}
    sender, receiver = Sender(spec), Receiver(spec)
    for round, model in enumerate([first, second, third, first]):
        got = receiver.receive(sender.send(model, round))
        assert list(got) == list(model) and got == sender.base
        assert got == Receiver(spec).receive(sender.whole())
        assert got == Snapshot(model) or (spec == LOSSY and round > 0)
        sender.restore(sender.save())


def test_a_glob_must_match_the_model_but_not_each_part():
    def send_twice(sender, name):
        for round in range(2):
            sender.send({name: noise(round)}, round)

    pipeline = fx_pipelines.QuantizePipeline(exclude=["*.bias"])
    with pytest.raises(fx_pipelines.InputError, match="matches no tensor"):
        send_twice(Sender(pipeline), "a.weight")
    send_twice(Sender(pipeline), "a.bias")
    send_twice(Sender(pipeline), "moment")


def test_narrow_and_exclude(recwarn):
    pipeline = fx_pipelines.QuantizePipeline(bits=1, narrow=True, exclude=["*.bias"])
    sender, receiver = Sender(pipeline), Receiver(pipeline)
    del pipeline
    for round in range(3):
        model = {"a.weight": noise(round).astype(float), "a.bias": noise(round + 9).astype(float)}
        got = receiver.receive(sender.send(model, round))
        assert got["a.weight"].dtype == np.float32
        assert np.array_equal(got["a.bias"], model["a.bias"])
        assert np.array_equal(got["a.weight"], model["a.weight"]) == (round == 0)
    assert not recwarn


def test_writing_to_an_array_leaves_the_base_alone():
    sender, model = Sender("zstd"), model_of(0)
    sender.send(model, 0)
    model["w"][:] = sender.base["w"][:] = 0
    assert_identical(dict(sender.base), model_of(0))


def test_threads_decode_against_one_base(secret):
    spec, base = f"{LOSSY}+{secret}", Snapshot(model_of(0))
    receiver = Receiver(spec)
    receiver.base = base

    def upload(site):
        sender = Sender(spec)
        sender.base = base
        return receiver.decode(sender.send(model_of(site), 1)) == sender.base != base

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(upload, range(1, 9)))


def test_the_command_line_reads_messages():
    key = new_key()
    sender = Sender(f"{LOSSY}+encrypted:key_file={key}")
    for round in range(3):
        Path(f"{round}.pbuf").write_bytes(sender.send(model_of(round, CHUNK + 9), round, "model"))
    bases = ["--base", "0.pbuf", "--base", "1.pbuf"]
    fx("model", "save", "-i", "2.pbuf", "-o", "out.npz", "--key-file", key, *bases)
    assert_identical(dict(np.load("out.npz")), dict(sender.base))
    assert_identical(fx_pipelines.load("2.pbuf", key, ["1.pbuf", "0.pbuf"]), dict(sender.base))
    for wrong in [(), "0.pbuf"]:
        with pytest.raises(MissingBaseError, match="round 1"):
            fx_pipelines.load("2.pbuf", key, wrong)


def test_a_receiver_reads_what_the_command_line_packs(secret):
    receiver = Receiver(secret)
    for round in range(2):
        np.savez(f"{round}.npz", **model_of(round))
    fx("model", "pack", "-i", "0.npz", "-o", "0.pbuf", "--pipeline", f"zstd+{secret}")
    how = ["--pipeline", f"{LOSSY}+{secret}", "--base", "0.npz"]
    fx("model", "pack", "-i", "1.npz", "-o", "1.pbuf", *how)
    assert_identical(dict(receiver.receive(Path("0.pbuf").read_bytes())), model_of(0))
    got = receiver.receive(Path("1.pbuf").read_bytes(), subject="")
    assert_identical(dict(got), fx_pipelines.load("1.pbuf", secret.split("=")[1], "0.npz"))


def test_a_sender_says_what_went_over_its_bits():
    sender, old = Sender(LOSSY), {"w": noise(1), "bias": noise(2, 500)}
    sender.send(old, 0)
    assert sender.overrun == ""
    sender.send({name: values * 1.1 for name, values in old.items()}, 1)
    assert "for 'bias' (exact, under min_size)" in sender.overrun
