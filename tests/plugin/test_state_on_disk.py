"""A sender whose state is in a file does what one in memory does, and outlasts its process."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fx_pipelines import InputError, Receiver, Sender, average
from support import IS_SANITIZED, fx

LOSSY = "quantize:bits=2"


def model(seed=0, rows=600):
    rng = np.random.default_rng(seed)
    return {
        "w": rng.standard_normal((rows, 256), np.float32),
        "steps": np.arange(3),
        "none": np.zeros((0, 2), np.float32),
        "half": rng.standard_normal(5000).astype(np.float16),
    }


def trained(base, seed):
    step = model(seed, len(base["w"]))
    return dict(base) | {
        name: base[name] + step[name] * step[name].dtype.type(0.01) for name in ("w", "half")
    }


@pytest.fixture
def encrypted(tmp_path):
    def spec(name="key"):
        fx("key", "generate", "-o", tmp_path / name)
        return f"{LOSSY}+encrypted:key_file={tmp_path / name}"

    return spec


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("spec", [LOSSY, "zstd"])
def test_each_round_in_a_new_object_gives_the_bytes_of_one_in_memory(tmp_path, spec, residual):
    hub, site = Sender(spec, residual=residual), Sender(spec, residual=residual)

    def on_disk(name):
        return Sender(spec, residual=residual, state=tmp_path / "new" / name)

    arrays = model()
    for round in range(4):
        down = hub.send(arrays, round, f"down {round}")
        assert on_disk("hub").send(arrays, round, f"down {round}") == down
        base = site.receive(down)
        assert on_disk("site").receive(down) == base == on_disk("hub").base
        up = site.send(trained(base, round + 1), round, advance=False)
        for _ in range(2):  # The second is a repeat.
            assert on_disk("site").send(trained(base, round + 1), round, advance=False) == up
        kept = on_disk("site").base
        assert (kept, kept.round, kept.subject) == (base, round, f"down {round}")
        arrays = on_disk("hub").decode(up, lazy=True)
        assert arrays == hub.decode(up)
    assert on_disk("hub").whole() == hub.whole()
    assert on_disk("site").save() == site.save()
    assert {p.name: p.stat().st_mode & 0o777 for p in (tmp_path / "new").iterdir()} == {
        "hub": 0o600,
        "site": 0o600,
    }


def test_a_base_outlasts_its_file_and_its_sender(tmp_path):
    sender = Sender(LOSSY, state=tmp_path / "state")
    first = sender.adopt(model(), 0)
    sender.send(trained(first, 1), 1)
    del sender
    os.remove(tmp_path / "state")
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(first.get, ["w"] * 8):
            assert np.array_equal(values, model()["w"])


def test_two_senders_of_one_file_go_on_from_each_other(tmp_path):
    pair, alone = [Sender(LOSSY, state=tmp_path / "state") for _ in range(2)], Sender(LOSSY)
    arrays = model()
    for round in range(4):
        assert pair[round % 2].send(arrays, round) == alone.send(arrays, round)
        arrays = trained(alone.base, round + 1)


def test_the_file_is_encrypted_and_follows_a_new_key(tmp_path, encrypted):
    old, new, path = encrypted("old"), encrypted("new"), tmp_path / "state"
    sender, receiver = Sender(old, state=path), Receiver(old)
    receiver.receive(sender.send(model(), 0, "a secret subject"))
    message = sender.send(trained(sender.base, 1), 1, "a secret subject")
    assert receiver.receive(message) == receiver.receive(message) == sender.base
    assert b"a secret subject" not in path.read_bytes()
    sender.set_pipeline(new)
    kept = path.read_bytes()
    assert Sender(new, state=path).base == receiver.base
    for other in (old, LOSSY):
        with pytest.raises(InputError, match="state"):
            Sender(other, state=path)
    assert path.read_bytes() == kept


def test_no_state_is_written_that_could_not_be_read_back(tmp_path):
    fx("key", "generate", "--pair", "-o", "pair")
    public, path = f"{LOSSY}+encrypted:recipients=pair.pub", tmp_path / "state"
    with pytest.raises(InputError, match="public keys alone"):
        Sender(public, state=path)
    sender = Sender(LOSSY, state=path)
    base = sender.adopt(model(), 0)
    with pytest.raises(InputError, match="public keys alone"):
        sender.set_pipeline(public)
    assert Sender(LOSSY, state=path).base == base


def test_what_is_no_state_is_refused_and_left_alone(tmp_path, encrypted):
    path = tmp_path / "state"
    Sender(LOSSY, state=path).adopt(model(), 0)
    plain = path.read_bytes()
    damaged = plain[:9000] + bytes([plain[9000] ^ 1]) + plain[9001:]
    message = Sender(LOSSY).send(model(), 0)
    for spec, data in [(encrypted(), plain), *((LOSSY, d) for d in (b"", damaged, message))]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=str(path)):
            Sender(spec, state=path)
        assert path.read_bytes() == data
    (tmp_path / "link").symlink_to("nowhere")
    for odd in (tmp_path, tmp_path / "link"):
        with pytest.raises(InputError, match="not a regular file"):
            Sender(LOSSY, state=odd)


def test_a_refused_send_changes_no_file(tmp_path):
    sender = Sender(LOSSY, state=tmp_path / "state")
    sender.send(trained(sender.adopt(model(), 0), 1), 5)
    kept = (tmp_path / "state").read_bytes()
    with pytest.raises(InputError, match="round 4 cannot follow round 5"):
        sender.send(model(), 4)
    with pytest.raises(InputError, match="at least one array"):
        sender.adopt({}, 6)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [kept]
    sender.rewind(4)
    sender.send(model(), 4)


def test_lazy_uploads_average_as_loaded_ones_do(tmp_path):
    hub = Sender(LOSSY, state=tmp_path / "state")
    base, uploads = hub.adopt(model(), 0), []
    for seed in (1, 2):
        site = Sender(LOSSY)
        site.adopt(base, 0)
        uploads.append(site.send(trained(base, seed), 0))
    lazy, loaded = ([hub.decode(up, lazy=way) for up in uploads] for way in (True, False))
    assert average(lazy, base=base) == average([dict(each) for each in loaded], base=dict(base))


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
    )


ROUNDS = """
import sys, numpy as np, fx_pipelines
sender = fx_pipelines.Sender("quantize:bits=2", state=sys.argv[1] or None)
noise = lambda seed: np.random.default_rng(seed).standard_normal(500_000, np.float32)
base = sender.base or sender.adopt({"w": noise(0)}, 0)
for round in range(base.round + 1, int(sys.argv[2]) + 1):
    sender.send({"w": sender.base["w"] + noise(round) / 100}, round)
print(sender.checksum)
"""


def test_a_kill_in_the_midst_of_a_write_loses_nothing(tmp_path):
    path, endless = tmp_path / "state", 10**9
    for _ in range(3):
        with python(ROUNDS, path, endless) as child:
            while child.poll() is None and not list(tmp_path.glob(f".state.{child.pid}-*")):
                time.sleep(0.001)
            time.sleep(0.03)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    last = getattr(Sender(LOSSY, state=path).base, "round", 0) + 2
    (tmp_path / ".state.1-0.tmp").touch()
    resumed, unbroken = (python(ROUNDS, state, last).communicate()[0] for state in (path, ""))
    assert resumed == unbroken != ""
    assert os.listdir(tmp_path) == ["state"]


MEMORY = """
import sys, numpy as np, fx_pipelines
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
first = np.random.default_rng(0).standard_normal(1 << 18, np.float32)
arrays = {f"layer{i}": first for i in range(int(sys.argv[2]))}
hub, site = (fx_pipelines.Sender("quantize:bits=4", state=sys.argv[1] + end) for end in "hs")
hub.adopt(arrays, 0)
site.start(hub.reference(), arrays)
first *= 1.01
site.receive(hub.send(hub.decode(site.send(arrays, 0, advance=False), lazy=True), 1))
print(peak())
"""


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer keeps what is freed")
def test_memory_grows_by_much_less_than_the_model(tmp_path):
    small, large = (int(python(MEMORY, tmp_path / str(n), n).communicate()[0]) for n in (8, 40))
    assert large - small < 0.75 * (32 << 20)
