"""Writes a history's log as fx-history(1) describes it, without the models."""

from hashlib import blake2b
from pathlib import Path


def digest(text):
    return blake2b(text.encode(), digest_size=32).hexdigest()


def write_log(metrics_of_rounds, labels=None):
    lines, previous = [], "none"
    for i, metrics in enumerate(metrics_of_rounds):
        fields = [f"{i + 1} 2026-01-31T12:00:00Z round={i}"]
        fields += [f"label={labels[i]}"] if i in (labels or {}) else []
        fields += [f"metric.{name}={value}" for name, value in metrics.items()]
        fields += [f"file={i + 1:06}-round-{i}.pbuf size={1000000 + i}"]
        fields += [
            f"{name}={digest(name + str(i))}" for name in ("fingerprint", "plan", "file-hash")
        ]
        line = " ".join([*fields, f"previous={previous}"])
        previous = digest(line)
        lines.append(f"{line} hash={previous}\n")
    log = Path("save/history/log.txt")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("".join(lines))
    return log
