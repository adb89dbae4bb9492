"""The time to list a long history, and the time and memory to get a round back from one."""

import shlex
import shutil
import statistics

from commands import shell, timed

from support import FX, gaussian, read_safetensors, write_safetensors
from support.history import write_log

LISTED_ROUNDS = 10_000
VALUES = 16 << 20  # 64 MiB of float32.
PROGRAM = f"{shlex.quote(FX)} -q"
SAVED, PLAIN = "saved.safetensors", "plain.safetensors"


def report_list(runs):
    write_log(
        {"accuracy": i / (i + 7), "loss": 3 / (i + 7), "dice": i / (i + 70)}
        for i in range(LISTED_ROUNDS)
    )
    print(f"\nhistory list, {LISTED_ROUNDS:,} rounds with three metrics: ms and CPU ms")
    for name, option in (("text", ""), ("JSON", "--json")):
        costs = [timed(f"{PROGRAM} history list {option} >listed", "listed") for _ in range(runs)]
        cells = [1000 * statistics.median(cost[k] for cost in costs) for k in (0, 1)]
        print(f"{name:8}" + "".join(f"{cell:9.0f}" for cell in cells), flush=True)
    shutil.rmtree("save")


def write_rounds(count):
    """Yields each round's number and weights, once round.safetensors holds them."""
    weights, noise = gaussian(VALUES), gaussian(VALUES + count, seed=1) / 50
    for i in range(count):
        weights = weights + noise[i : i + VALUES]
        write_safetensors("round.safetensors", {"w": weights})
        yield i, weights


def report_rounds(count):
    for i, _ in write_rounds(count):
        shell(f"{PROGRAM} history add round.safetensors --round {i}")
    plain, stored = [], []
    for i, weights in write_rounds(count):
        plain.append(timed(f"{PROGRAM} model save -i round.safetensors -o {PLAIN}", PLAIN))
        stored.append(timed(f"{PROGRAM} model save -i @{i} -o {SAVED}", SAVED))
        if read_safetensors(SAVED)["w"].tobytes() != weights.tobytes():
            raise SystemExit(f"round {i} did not come back exactly")
    print(f"\nhistory, {count} rounds of 64 MiB, all exact: saving one, over a plain save")
    for k, name in enumerate(("time", "CPU time")):
        unit = statistics.median(cost[k] for cost in plain)
        ratios = [cost[k] / unit for cost in stored]
        print(f"{name:10} median {statistics.median(ratios):.1f}, worst {max(ratios):.1f}")
    print(f"peak MiB   {max(cost.peak_kib for cost in stored) // 1024}", flush=True)
    shutil.rmtree("save")
