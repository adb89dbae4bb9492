"""References to a model, plain updates, and dtypes that NumPy lacks."""

import numpy as np
import pytest

from fx_pipelines import InputError, MissingBaseError, Receiver, Sender, Snapshot

LOSSY = "quantize:bits=2"


def model(count=3):
    rng = np.random.default_rng(0)
    return {f"layer{i}": rng.standard_normal(2000, np.float32) for i in range(count)}


def test_a_reference_is_short_and_takes_the_model_in_any_order_or_from_a_file(tmp_path):
    hub, arrays = Sender(LOSSY), model(300)
    hub.adopt(arrays, 7, "first")
    reference = hub.reference()
    assert len(reference) < 300
    backwards = dict(reversed(arrays.items()))
    np.savez(tmp_path / "start.npz", **backwards)
    difference = hub.send({name: values * 1.01 for name, values in arrays.items()}, 8)
    for local in (backwards, tmp_path / "start.npz"):
        site = Sender(LOSSY)
        base = site.start(reference, local)
        assert (base.round, base.subject) == (7, "first")
        assert site.receive(difference) == hub.base


@pytest.mark.parametrize(
    ("local", "why"),
    [
        (model(2), "2 tensors, not 3"),
        (model() | {"layer0": np.ones(2, np.float32)}, "4002 values, not 6000"),
        (model() | {"layer0": np.ones(2000, np.float16)}, "dtypes differ"),
        (model() | {"layer0": np.ones(2000, np.float32)}, "names or values differ"),
    ],
)
def test_another_model_is_not_taken(local, why):
    hub, site = Sender(LOSSY), Sender(LOSSY)
    hub.adopt(model(), 0)
    with pytest.raises(MissingBaseError, match=why):
        site.start(hub.reference(), local)
    with pytest.raises(InputError, match="not a reference"):
        site.start(hub.whole(), local)
    assert site.base is None


def test_a_base_does_not_change_with_the_callers_arrays():
    arrays, sender, receiver = model(), Sender(LOSSY), Receiver(LOSSY)
    sender.base = receiver.base = Snapshot.over(arrays).only(["layer1"])
    arrays["layer1"] += 1
    for party in (sender, receiver):
        assert list(party.base) == ["layer1"]
        assert np.array_equal(party.base["layer1"], model()["layer1"])


def test_sums_and_differences_are_numpys():
    base = model() | {"count": np.array(5), "half": np.ones(4, np.float16)}
    update = {name: values[::-1] / 100 for name, values in model().items()}
    update |= {"count": np.array(-2), "half": np.full(4, 1e-5, np.float32)}
    after = {name: np.asarray(base[name] + update[name]) for name in update}
    assert Snapshot(base).plus(update) == Snapshot(after)
    expected = {name: np.asarray(after[name] - base[name]) for name in after}
    assert Snapshot(after).minus(base) == Snapshot(expected)
    for function in (Snapshot(base).plus, lambda other: Snapshot(other).minus(base)):
        with pytest.raises(InputError, match="'layer0'"):
            function({"layer0": np.ones(3, np.float32)})


def test_a_difference_is_told_from_a_model():
    others = {"bn.running_var": np.full(9, 1e4, np.float32), "mask": np.full(9, -np.inf)}
    base = Snapshot(model() | others)
    update = {name: values[::-1] / 100 for name, values in model().items()}
    large = {name: values[::-1] for name, values in model().items()}
    for arrays, answers in [
        (update, (True, False)),
        (update | others, (True, False)),
        (base.plus(update), (False, True)),
        (base, (False, True)),
        (large, (True, False)),
        (base.plus(large).plus(large), (False, False)),
    ]:
        assert (base.takes_for_update(arrays), base.leads_to(arrays)) == answers


def test_bfloat16_comes_as_its_bits_or_widened(tmp_path):
    header = b'{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}'
    bits = np.array([0x3F80, 0xC000], np.uint16)
    path = tmp_path / "w.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bits.tobytes())
    lazy = Snapshot.open(path)
    for snapshot in (lazy, Snapshot(lazy)):
        assert (snapshot.dtypes, snapshot.shapes) == ({"w": "bfloat16"}, {"w": (2,)})
        assert snapshot.raw("w").tolist() == bits.tolist()
        assert snapshot["w"].tolist() == [1, -2]
