"""Every text file that fx reads, saved as Windows and editors do, reads the same or is named."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from support import DATA, fx, gaussian, new_key, pack, refused, small_model, write_safetensors
from support import history as rounds
from support.masked_files import enrol, start, trained

WIDE = list(product(["UTF-16", "UTF-32"], ["LE", "BE"], ["", "\ufeff"]))
NARROW = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last newline": lambda text: text.rstrip("\n"),
    "empty last lines": lambda text: text + "\n\n",
    "trailing blanks": lambda text: text.replace("\n", "  \n"),
}
BOM = {"BOM": "byte order mark"}


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=2) + "\n")


def plan():
    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)
    Path("plan/more.yaml").write_text("# Ours.\nsettings:\n  answer: 42\n")
    with Path("plan/plan.yaml").open("a") as file:
        file.write("more:\n  defaults: plan/more.yaml\n")
    Path("requirements.txt").write_text("torch\nopenfl==1.7.*\n")
    return "plan", "hash"


def defaults():
    plan()
    return "plan", "print"


def sites():
    plan()
    return "plan", "validate"


def shared_key():
    pack(small_model(), "encrypted", "--key-file", new_key())
    return "model", "hash", "packed.pbuf", "--key-file", "model.key"


def key_pair():
    enrol()
    pack(small_model(), "encrypted", "--recipient", "a.key.pub")
    return "model", "hash", "packed.pbuf", "--key-file", "a.key"


def recipient():
    key_pair()
    return (
        "model",
        "pack",
        "-i",
        "packed.pbuf",
        "--key-file=a.key",
        "--recipient=b.key.pub",
        "-o",
        "o.pbuf",
        "--force",
    )


def roster():
    enrol()
    start(small_model())
    write_safetensors("mine.safetensors", trained(small_model(), 1))
    options = ["--base=round0.pbuf", "--round=1", "--weight=1", "--key-file=a.key"]
    options += ["--pipeline=masked:roster=roster", "--residual=lost", "--output=up.pbuf", "--force"]
    return "model", "pack", "-i", "mine.safetensors", *options


def signing():
    fx("key", "generate", "-o", "signing", "--sign")
    return "model", "sign", pack(small_model(), "none"), "--sign-key", "signing", "--force"


def signature():
    fx(*signing())
    return "model", "verify", "packed.pbuf", "--signer", "signing.pub"


def shards():
    source = write_safetensors("in.safetensors", {name: gaussian(300) for name in "ab"})
    fx("model", "save", "-i", source, "-o", "model.safetensors", "--max-shard-size", 1500)
    return "model", "hash", "model.safetensors.index.json"


def folders():
    for site in "a", "b":
        Path(site).mkdir()
        write_safetensors(f"{site}/model.safetensors", small_model())
        write_json(f"{site}/config.json", {"id2label": {0: "no", 1: "yes"}, "site": site})
        write_json(f"{site}/added_tokens.json", {"x": 2})
        Path(site, "vocab.txt").write_text("[PAD]\nword\n")
    return "model", "aggregate", "a", "b", "-o", "out.safetensors", "--force"


def adapter():
    Path("a").mkdir()
    factors = {"q.lora_A.weight": gaussian(2, 8), "q.lora_B.weight": gaussian(8, 2)}
    write_safetensors("a/adapter_model.safetensors", factors)
    write_json("a/adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 4})
    shutil.copytree("a", "b")
    return "model", "aggregate", "a", "b", "-o", "out/adapter_model.safetensors", "--force"


def trees():
    write_json("trees.json", {"learner": {"trees": [[1], [2]]}})
    return "model", "pack", "-i", "trees.json", "-o", "out.pbuf", "--force", "--quiet"


def history():
    rounds.add(0)
    rounds.add(1)
    return "history", "verify", "--json"


# The file, what makes it and a command that reads it, and the forms in UTF-8 that are refused.
FILES = [
    ("plan/plan.yaml", plan, {}),
    ("plan/more.yaml", defaults, {}),
    ("requirements.txt", plan, {}),
    ("plan/cols.yaml", sites, {}),
    ("plan/data.yaml", sites, BOM),
    ("model.key", shared_key, {}),
    ("a.key", key_pair, {}),
    ("b.key.pub", recipient, {}),
    ("roster", roster, {}),
    ("signing", signing, {}),
    ("signing.pub", signature, {}),
    ("packed.pbuf.minisig", signature, BOM | {"trailing blanks": "ends in a blank"}),
    ("model.safetensors.index.json", shards, BOM),
    ("b/config.json", folders, {}),
    ("b/added_tokens.json", folders, {}),
    ("b/vocab.txt", folders, BOM | {"trailing blanks": "[PAD]  ", "empty last lines": "token"}),
    ("b/adapter_config.json", adapter, {}),
    ("trees.json", trees, BOM),
    (str(rounds.LOG), history, {}),
]


@pytest.mark.parametrize(("name", "prepare", "refusals"), FILES, ids=[row[0] for row in FILES])
def test_a_file_reads_the_same_or_the_cause_is_named(name, prepare, refusals):
    command, path = prepare(), Path(name)
    text, clean = path.read_text(), fx(*command).stdout
    forms = [(save(text).encode(), refusals.get(form)) for form, save in NARROW.items()]
    forms += [((mark + text).encode(wide + order), wide) for wide, order, mark in WIDE]
    for content, cause in forms:
        path.write_bytes(content)
        done = fx(*command, status=1 if cause else 0)
        said = done.stdout + done.stderr
        if cause:
            assert cause in said and (path.name in said or cause in ("token", "[PAD]  ")), said
            assert not re.search("generate|damaged|cut short", said), said
            assert "UTF" not in cause or "save it as UTF-8" in said, said
        else:
            assert done.stdout == clean, content
        assert path.read_bytes() == content


def test_a_raw_key_may_start_like_utf16():
    Path("raw.key").write_bytes(b"\xff\xfe" + bytes(range(30)))
    pack(small_model(), "encrypted", "--key-file", "raw.key")
    fx("model", "verify", "packed.pbuf", "--key-file", "raw.key")


def test_one_key_in_utf16_does_not_end_a_roster():
    command = roster()
    with Path("roster").open("ab") as file:
        file.write(Path("a.key.pub").read_text().encode("utf-16-be"))
    refused(*command, saying=["line 4", "UTF-16"])


def test_a_log_that_git_gave_crlf_goes_on():
    history()
    rounds.LOG.write_bytes(b"\xef\xbb\xbf" + rounds.LOG.read_bytes().replace(b"\n", b"\r\n"))
    rounds.add(2)
    rounds.verify()
    fx("model", "diff", "@0", "0.safetensors")


def test_text_after_an_empty_line_is_no_stump_of_a_proto():
    Path("notes").write_text("\n# Notes\n")
    refused("model", "inspect", "notes", saying="it is text")
