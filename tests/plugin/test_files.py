"""State files and the history, written by the module and read by the command line, and back."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fx_pipelines
from fx_pipelines import History, InputError, MissingBaseError, Sender, load_state, save_state
from support import assert_identical, fx, new_key, proto
from support.history import model_of

LOSSY = "quantize:bits=1,narrow=true"


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("FX_KEY_FILE", str(new_key()))


@pytest.fixture(params=[LOSSY, f"{LOSSY}+encrypted:narrow=true"])
def spec(request, key):
    return request.param


def exported(name):
    fx("model", "save", "-i", name, "-o", "out.npz", "--force")
    return dict(np.load("out.npz"))


def test_a_state_file_is_exact_for_every_reader(spec):
    model = {"thirds": np.arange(5000) / 3, "mask": np.array([True, False]), **model_of(0)}
    model |= {"steps": np.array(2**53 + 1), "half": np.ones((2, 3), np.float16)}
    save_state("save/last.pbuf", model, 7, spec)
    assert [path.name for path in Path("save").iterdir()] == ["last.pbuf"]
    loaded = load_state("save/last.pbuf", spec)
    assert loaded.round == 7
    assert_identical(dict(loaded), model)
    assert_identical(exported("save/last.pbuf"), model)

    encrypts = "encrypted" in spec
    pipeline = fx_pipelines.EncryptedPipeline() if encrypts else fx_pipelines.QuantizePipeline()
    tensors = proto.read("save/last.pbuf").tensors
    assert {tensor.round_number for tensor in tensors} == {7}
    alone = {t.name: pipeline.backward(t.data_bytes, t.transformer_metadata) for t in tensors}
    assert_identical(alone, model)


def test_a_failed_save_leaves_the_old_file():
    save_state("last.pbuf", model_of(0), 0, "zstd")
    for arrays, round in ({}, 1), (model_of(1), -1), ({"w": np.array(["text"])}, 1):
        with pytest.raises(InputError):
            save_state("last.pbuf", arrays, round, "zstd")
    assert_identical(dict(load_state("last.pbuf", "zstd")), model_of(0))


def test_what_is_plain_is_refused_where_the_pipeline_encrypts(key):
    save_state("plain.pbuf", model_of(0), 0, "zstd")
    np.savez("plain.npz", **model_of(0))
    for path in "plain.pbuf", "plain.npz":
        with pytest.raises(InputError, match=f"'{path}': it is not encrypted"):
            load_state(path, "encrypted")
    History("history", "zstd").add(model_of(0), 0)
    with pytest.raises(InputError, match="is not encrypted"):
        History("history", "encrypted").load(0)


def test_a_difference_is_no_state_file():
    sender = Sender(LOSSY)
    sender.send(model_of(0), 0)
    Path("difference.pbuf").write_bytes(sender.send(model_of(1), 1))
    with pytest.raises(MissingBaseError):
        load_state("difference.pbuf", LOSSY)


def test_a_base_that_leads_nowhere_does_not_hide_one_that_serves():
    def write_difference(path, base, model):
        sender = Sender("zstd")
        sender.send(model_of(base), 0)
        Path(path).write_bytes(sender.send(model_of(model), 1))

    save_state("0.pbuf", model_of(0), 0, "zstd")
    write_difference("stranded.pbuf", base=9, model=1)
    write_difference("1.pbuf", base=0, model=1)
    write_difference("2.pbuf", base=1, model=2)
    loaded = fx_pipelines.load("2.pbuf", bases=["stranded.pbuf", "1.pbuf", "0.pbuf"])
    assert_identical(loaded, model_of(2))
    with pytest.raises(MissingBaseError, match="needs as its base"):
        fx_pipelines.load("2.pbuf", bases=["stranded.pbuf", "0.pbuf"])


def test_messages_are_kept_as_they_were_sent(spec):
    history, sender, bases = History("save/history", spec), Sender(spec), []
    for round in range(4):
        message = sender.send(model_of(round), round)
        history.add(sender.base, round, {"accuracy": round / 4}, message=message, plan="ab12")
        bases.append(dict(sender.base))
    whole, *differences = (path.stat().st_size for path in sorted(Path().glob("save/*/*.pbuf")))
    assert max(differences) < whole / 10
    log = Path("save/history/log.txt").read_text()
    assert (log.count("lossy=yes"), log.count("plan=ab12")) == (3, 4)
    assert ("fingerprint=" in log) != ("encrypted" in spec)
    fx("history", "verify")
    for round, base in enumerate(bases):
        assert history.load(round).round == round
        assert_identical(dict(history.load(round)), base)
        assert_identical(exported(f"@{round}"), base)


def test_a_message_that_does_not_lead_to_the_model_is_passed_over(spec):
    history, sender = History("history", spec), Sender(spec)
    sender.send(model_of(0), 0)
    without_base = sender.send(model_of(1), 1)
    history.add(sender.base, 1, message=without_base)
    assert history.load(1) == sender.base
    history.add(model_of(2), 2, message=sender.send(model_of(2), 2))
    assert_identical(dict(history.load(2)), model_of(2))
    with pytest.raises(InputError, match="cannot read 'message'"):
        history.add(model_of(3), 3, message=without_base[:-9])
    assert history.latest.round == 2


def test_latest_and_best():
    history = History("save/history", "zstd")
    assert (history.latest, history.best("loss"), history.load_best("loss")) == (None,) * 3
    assert not Path("save").exists()
    history.add(model_of(0), 0, label="init")
    assert history.latest == (0, {})
    for round, loss in (1, 0.5), (2, 0.25), (3, 0.25):
        history.add(model_of(round), round, {"val loss": np.float32(loss), "odd": math.nan})
    history.amend(3, {"a=b\n": 1, "é" * 150: 2, "": 3, "worse": math.inf})
    history.add(model_of(0), 0, label="best")
    assert history.latest == (3, {"val_loss": 0.25, "a_b_": 1, "é" * 100: 2, "_": 3})
    assert history.best("val loss", lower_is_better=True) == (2, 0.25)
    assert history.best("val loss") == (1, 0.5)

    np.savez("again.npz", **model_of(4))
    fx("history", "add", "again.npz", "--round", "2", "--metric", "val_loss=0.75")
    assert history.latest == (2, {"val_loss": 0.75})
    assert_identical(dict(history.load(2)), model_of(4))
    assert_identical(dict(history.load_best("val loss", lower_is_better=True)), model_of(2))


def test_what_would_spoil_the_log_is_refused():
    history = History("history", "zstd")
    for words in {"label": "two words"}, {"plan": "a\nb"}, {"label": ""}:
        with pytest.raises(InputError, match="cannot be"):
            history.add(model_of(0), 0, **words)
    with pytest.raises(InputError, match="has no round 5"):
        history.amend(5, {"loss": 1})
    with pytest.raises(InputError, match="has no round 5"):
        history.load(5)
    assert history.latest is None


def test_amendments_are_held_to_the_limit_on_metrics():
    history = History("history", "zstd")
    metrics = {f"m{i}": i for i in range(998)}
    history.add(model_of(0), 0, metrics)
    with pytest.raises(InputError, match="fewer than 1000 metrics"):
        history.amend(0, {"a": 1, "b": 2, "c": 3})
    history.amend(0, {"m0": 7, "a": 1})
    assert history.latest == (0, {**metrics, "m0": 7, "a": 1})


def test_threads_share_a_history():
    history = History("save/history", "zstd")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda round: history.add(model_of(round), round), range(8)))
    fx("history", "verify")
    for round in range(8):
        assert_identical(dict(history.load(round)), model_of(round))
