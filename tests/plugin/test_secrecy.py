"""The one rule of encryption in fx-key(1): known cases, and then random runs held to a model."""

import contextlib
import random
from pathlib import Path

import pytest

import fx_pipelines
from support import (
    files_here,
    fx,
    gaussian,
    proto,
    refused,
    write_plan,
    write_safetensors,
)
from support.decoder import Compact, Envelope, decode, read_key, version_of
from support.decoder.reader import Reader
from support.decoder.tensor import ENCRYPTED, key_for, read_recipe

KEYS = "plan.key", "shared.key", "left.key", "me.key", "you.key"
PASSPHRASE = "open sesame"
MARK = gaussian(16, seed=99)  # Every model has it, so averages and differences keep it too.
BOTH = "--recipient", "me.key.pub", "--recipient", "you.key.pub"
ANYONE = {*KEYS, "passphrase", "anyone"}


def plan_with(settings):
    return f"{{template: fx_pipelines.EncryptedPipeline, settings: {{{settings}}}}}"


def model(seed):
    return {"w": gaussian(16, 16, seed=seed), "mark": MARK}


@pytest.fixture(autouse=True)
def keys_and_models(own_folder):
    for key in KEYS:
        fx("key", "generate", "-o", key, *["--pair"] * (key in ("me.key", "you.key")))
    for seed, name in enumerate("ab"):
        write_safetensors(f"{name}.safetensors", model(seed))


def readers(path):
    """Who can open a file, by the independent decoder."""
    if Path(path).suffix == ".safetensors":
        return ANYONE
    tensors = proto.read(path).tensors
    if all(len(tensor.transformer_metadata) == 1 for tensor in tensors):  # OpenFL's own layout.
        return ANYONE
    is_compact = version_of(tensors[0]) == 2
    stages = (
        read_recipe(Reader(Compact(tensors).recipe)) if is_compact else Envelope(tensors[0]).stages
    )
    if stages[-1].id != ENCRYPTED:
        return ANYONE
    assert MARK.tobytes()[:8] not in Path(path).read_bytes()
    found, stanzas = set(), Reader(stages[-1].header[32:])
    while not stanzas.done():
        found |= {"passphrase"} if stanzas.number(1) == 3 else set()
        stanzas.take(stanzas.number(2))
    for key in KEYS:
        with contextlib.suppress(AssertionError):  # The stanzas end before one fits.
            key_for(stages, read_key(key), None)
            found.add(key)
    return found


def pack(source, output, *options):
    return "model", "pack", "-i", source, "-o", output, "--force", *options


def test_a_key_encrypts_or_the_command_refuses():
    key = "--key-file", "shared.key"
    fx(*pack("a.safetensors", "a.pbuf", *key))
    assert readers("a.pbuf") == {"shared.key"}
    assert decode("a.pbuf", "shared.key")["mark"].tobytes() == MARK.tobytes()
    plain = "--pipeline", "zstd"
    refused(*pack("a.safetensors", "b.pbuf", *key, *plain), saying="zstd+encrypted", status=2)
    write_plan()
    for source in "a.safetensors", "a.pbuf":
        refused(*pack(source, "b.pbuf", *key), saying=["plain", "--pipeline zstd+encrypted"])
    fx(*pack("a.pbuf", "b.pbuf", *key, *plain))
    assert readers("b.pbuf") == ANYONE


def test_a_misspelt_section_is_refused():
    write_plan(plan_with("key_file: plan.key"))
    plan = Path("plan/plan.yaml")
    plan.write_text(plan.read_text().replace("pipeline:", "pipline:"))
    refused(*pack("a.safetensors", "a.pbuf"), saying="compression_pipline")


@pytest.mark.parametrize("leftover", ["left.key", "gone.key"])
def test_a_named_key_wins_over_the_environment(leftover, monkeypatch):
    monkeypatch.setenv("FX_KEY_FILE", leftover)
    fx_pipelines.save_state("python.pbuf", model(0), 0, "zstd+encrypted:key_file=plan.key")
    write_plan(plan_with("key_file: plan.key"))
    fx(*pack("a.safetensors", "plan.pbuf"))
    fx(*pack("a.safetensors", "spec.pbuf", "--pipeline", "zstd+encrypted"))
    for path in "python.pbuf", "plan.pbuf", "spec.pbuf":
        assert readers(path) == {"plan.key"}
        fx("model", "verify", path)


def test_whoever_could_open_a_file_still_can():
    mine = "--key-file", "me.key"
    fx(*pack("a.safetensors", "a.pbuf", "--recipient", "me.key.pub"))
    fx(*pack("a.pbuf", "a.pbuf", "--recipient", "you.key.pub"), env={"FX_KEY_FILE": "me.key"})
    assert readers("a.pbuf") == {"me.key", "you.key"}
    again = "model", "save", "-i", "a.pbuf", "-o", "a.pbuf", "--force", *mine
    refused(*again, saying=["lock out", "--key-file", "key_file=KEY"])

    def commitment():
        return Envelope(proto.read("a.pbuf").tensors[0]).stages[-1].header[:32]

    old = commitment()
    fx(*again, "--key-file", "you.key.pub")
    assert readers("a.pbuf") == {"me.key", "you.key"}
    assert commitment() != old

    move = "--pipeline", "encrypted:key_file=shared.key"
    fx(*pack("a.pbuf", "a.pbuf", *mine, *move))
    assert readers("a.pbuf") == {"shared.key"}
    fx(*pack("a.safetensors", "b.pbuf", *mine, *move))
    assert readers("b.pbuf") == {"shared.key", "me.key"}


def test_a_leftover_passphrase_does_not_replace_the_inputs():
    key, right = ("--key-file", "shared.key"), {"FX_PASSPHRASE": PASSPHRASE}
    fx(*pack("a.safetensors", "a.pbuf", "--passphrase", *key), env=right)
    refused(*pack("a.pbuf", "b.pbuf", *key), saying="lock out", env={"FX_PASSPHRASE": "other"})
    fx(*pack("a.pbuf", "b.pbuf", *key), env=right)
    assert decode("b.pbuf", passphrase=PASSPHRASE)["mark"].tobytes() == MARK.tobytes()


@pytest.mark.parametrize(
    "command",
    [
        "pack -i b.safetensors --pipeline quantize+encrypted --residual side",
        "aggregate b.safetensors --pipeline zstd+encrypted --optimizer adam --state side",
    ],
)
def test_a_side_file_needs_a_key_of_ones_own(command):
    args = "model", *command.split(), "--base", "a.safetensors", "-o", "out.pbuf", *BOTH[2:]
    refused(*args, saying=["'side' must be encrypted", "--key-file"])
    fx(*args, env={"FX_KEY_FILE": "me.key"})
    assert (readers("side"), readers("out.pbuf")) == ({"me.key"}, {"you.key"})


def test_a_history_stays_encrypted():
    fx("history", "add", "a.safetensors", "--key-file", "shared.key")
    for env in {}, {"FX_KEY_FILE": "left.key"}:
        refused("history", "add", "b.safetensors", saying="lock out", env=env)
    with pytest.raises(fx_pipelines.Error, match="would be plain"):
        fx_pipelines.History("local_state/history", "zstd").add(model(1), 1)
    fx("history", "add", "b.safetensors", env={"FX_KEY_FILE": "shared.key"})
    assert [readers(path) for path in Path("local_state/history").glob("*.pbuf")] == [
        {"shared.key"}
    ] * 2


PLANS = [
    None,
    None,
    "{template: fx_pipelines.ZstdPipeline}",
    plan_with("key_file: plan.key"),
    plan_with("key_file: plan.key, recipients: [you.key.pub]"),
    plan_with("recipients: [me.key.pub, you.key.pub]"),
]
SPECS = [
    "",
    "+encrypted",
    "+encrypted:key_file=shared.key",
    "+encrypted:recipients=you.key.pub",
]
KEY_OPTIONS = [
    *[()] * 3,
    *[("--key-file", "shared.key")] * 2,
    ("--key-file", "me.key"),
    ("--key-file", "me.key", "--key-file", "you.key.pub"),
]


class Run:
    """Takes random steps in one folder, and holds each file that appears to the rule."""

    def __init__(self, seed, monkeypatch):
        self.random, self.monkeypatch = random.Random(seed), monkeypatch
        self.models, self.secret_files = ["a.safetensors", "b.safetensors"], 0
        self.plan = PLANS[seed % len(PLANS)] or ""
        if self.plan:
            write_plan(self.plan)

    def maybe(self, share, *options):
        return options if self.random.random() < share else ()

    def set_environment(self):
        for name in "FX_KEY", "FX_KEY_FILE":
            self.monkeypatch.delenv(name, raising=False)
        key = self.random.choice([None, "left.key", "shared.key", "me.key"])
        if key and self.random.random() < 0.5:
            self.monkeypatch.setenv("FX_KEY", Path(key).read_text())
        elif key:
            self.monkeypatch.setenv("FX_KEY_FILE", key)

    def command(self, output):
        """Its words, the models that it turns into the output, and any base."""
        pick, maybe = self.random.choice, self.maybe
        source, other = pick(self.models), pick(self.models)
        verbs = ["pack", "pack", "diff", "save", "aggregate", "history"]
        verb = pick(verbs + ["resume"] * bool(self.plan))
        if verb == "history":
            return ("history", "add", source), [source], None
        if verb == "resume":
            return ("workspace", "resume", "--from", source), [source], None
        options = maybe(0.2, *pick([BOTH, BOTH[2:]])) + maybe(0.03, "--passphrase")
        if verb == "diff":
            options += "--base", other, "--pipeline", "quantize" + pick(SPECS)
            return pack(source, output, *options, *maybe(0.7, "--residual", "res")), [source], other
        if verb != "pack" and self.random.random() < 0.3:
            output = output.replace(".pbuf", ".safetensors")
            options = maybe(0.5, "--into", "a.safetensors")
        elif verb != "save":
            options += maybe(0.4, "--pipeline", "zstd" + pick(SPECS))
        if verb != "aggregate":
            return ("model", verb, "-i", source, "-o", output, *options), [source], None
        step = "--base", other, "--optimizer", "adam", "--state", "state"
        options += maybe(0.7, *step) or (other,)
        return ("model", verb, source, "-o", output, *options), [source, other], None

    def run_command(self, number):
        words, inputs, base = self.command(f"{number}.pbuf")
        words += self.random.choice(KEY_OPTIONS)
        spec = words[words.index("--pipeline") + 1] if "--pipeline" in words else None
        could_open = set.intersection(*map(readers, inputs))
        is_meant = (
            could_open != ANYONE
            or (base and readers(base) != ANYONE)
            or {"--key-file", "--recipient", "--passphrase"} & set(words)
            or "ncrypted" in (self.plan if spec is None else spec)
        )
        # The pipeline's own keys are how a user asks for other readers.
        own = spec if spec and ":" in spec else self.plan
        is_moved = "key_file" in own or (words[0] != "model" and "recipients" in own)

        before = files_here()
        was_secret = {path for path in self.written({}) if readers(path) != ANYONE}
        result = fx(*words, status=None, env={"FX_PASSPHRASE": PASSPHRASE})
        assert result.returncode in (0, 1, 2), (words, result.stderr)
        if result.returncode and words[1] != "resume":  # That may have kept some rounds.
            assert files_here() == before, words
        for path in self.written(before):
            is_side, is_kept = not path.suffix, words[1] == "resume" and "history" in path.parts
            can_open = readers(path)
            if path.suffix == ".safetensors":
                continue
            if path in was_secret and is_side:
                assert can_open != ANYONE, (words, path)
            if is_meant and not is_kept and (is_side or spec is None or "encrypted" in spec):
                assert can_open, (words, path)
                assert can_open != ANYONE, (words, path)
                self.secret_files += 1
            if could_open != ANYONE and not (is_side or is_kept or is_moved):
                assert could_open <= can_open, (words, path)
            if "key_file" in own and can_open != ANYONE and not is_side:
                is_addressed = {"--recipient", "--passphrase", "--key-file"} & set(words)
                assert is_addressed or "left.key" not in can_open, (words, path)
            if path.name == f"{number}.pbuf" and not base:
                self.models.append(path.name)
        rounds = [
            readers(path) != ANYONE for path in sorted(Path().glob("local_state/history/*.pbuf"))
        ]
        assert rounds == sorted(rounds), words

    def run_python(self, number):
        spec, path = "zstd+encrypted:key_file=shared.key", f"{number}.pbuf"
        fx_pipelines.save_state(path, model(number), 0, spec)
        fx_pipelines.History(f"python-{number}", spec).add(model(number), 0)
        sender = fx_pipelines.Sender(spec.replace("zstd", "quantize"))
        Path("message.pbuf").write_bytes(sender.send(model(number), 0))
        Path("sender.pbuf").write_bytes(sender.save())
        for each in path, "message.pbuf", "sender.pbuf", *Path(f"python-{number}").glob("*.pbuf"):
            assert readers(each) == {"shared.key"}
        self.models.append(path)

    @staticmethod
    def written(before):
        """The models and side files that are new or changed. No other file may hold the mark."""
        for path, content in files_here().items():
            if path.suffix not in (".pbuf", ".safetensors") and path.name not in ("res", "state"):
                assert MARK.tobytes()[:8] not in content, path
            elif before.get(path) != content:
                yield path


@pytest.mark.parametrize("seed", range(6))
def test_random_runs_leave_no_plain_value_and_lock_nobody_out(seed, monkeypatch):
    run = Run(seed, monkeypatch)
    for number in range(40):
        run.set_environment()
        (run.run_python if number % 15 == 5 else run.run_command)(number)
    assert run.secret_files >= 5
