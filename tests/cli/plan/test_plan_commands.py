"""print, hash, freeze and diff, held to PyYAML."""

import hashlib
import os
import random
import shutil
from pathlib import Path

import pytest
import yaml

from support import EXAMPLE, fx, fx_json, refused

PIECES = [
    *"ab xyz 019 .-+_:#'\"\\,[]{}&*!|>%@`?=~\n\t",
    "  ",
    ": ",
    " #",
    "\n\n",
    "é",
    "\x85",
    "\u2028",
    "\U0001f600",
    "\x00",
    "---",
    "word ",
    "longer words ",
]
SCALARS = """yes No ON off y n ~ null Null 0 -0 +1 010 08 0o7 0x1F 0b101 1_000 190:20:30 1:60 0. .5 -.5 +.5
    1.0 1e3 1.e+3 1.0e3 1.5E-7 1_0.0_1 3:25:45.5 .inf -.INF .NaN 1.0e+16 1.0e+400 5.0e-324 0.00001 100000000000000000000000
    0xFFFFFFFFFFFFFFFFFF 2001-12-14 2001-1-1 2001-12-14t21:59:43.10-05:00 2001-12-14T21:59:43Z 1.2.3 a:b -a 0_ 12e""".split()  # noqa: SIM905


def random_text(rng):
    pieces = rng.choice(
        [PIECES, ["word ", "x", "  ", "'"], ["words and ", "\n", "b"], ["é", " ", "long "]]
    )
    return "".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 3, 8, 40, 125])))


def random_value(rng, made, depth=0):
    dice = rng.random()
    if dice < 0.1 and made:
        return rng.choice(made)
    if dice < 0.45 and depth < 4:
        items = [random_value(rng, made, depth + 1) for _ in range(rng.randrange(4))]
        keys = rng.choice(
            [random_text, lambda r: r.randrange(-9, 99), lambda r: r.choice([1.5, None, "k", True])]
        )
        made.append(items if dice < 0.25 else {keys(rng): item for item in items})
        return made[-1]
    return rng.choice(
        [random_text(rng), rng.choice(SCALARS), rng.random() * 10 ** rng.randrange(-20, 20)]
    )


def assert_agrees(text):
    Path("plan.yaml").write_text(text)
    want = yaml.dump(yaml.safe_load(text))
    assert fx("plan", "print", "-p", "plan.yaml").stdout == want
    assert (
        fx("plan", "hash", "-p", "plan.yaml").stdout[:96]
        == hashlib.sha384(want.encode()).hexdigest()
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_trees_dump_as_in_pyyaml(seed):
    rng, made = random.Random(seed), []
    tree = {"extra": {"settings": {f"k{i}": random_value(rng, made) for i in range(60)}}}
    assert_agrees(
        yaml.dump(
            tree, sort_keys=False, default_flow_style=seed % 2 == 0, width=rng.choice([30, 500])
        )
    )


def test_plain_scalars_are_typed_as_in_pyyaml():
    rng = random.Random(0)
    candidates = SCALARS + [
        "".join(rng.choices("0011579._:-+exb", k=rng.randrange(1, 7))) for _ in range(3000)
    ]

    def loads(text):
        try:
            return not isinstance(yaml.safe_load(f"- {text}")[0], (list, dict))
        except (yaml.YAMLError, ValueError):
            return False

    assert_agrees(
        "extra:\n  settings:\n" + "".join(f"  - {text}\n" for text in candidates if loads(text))
    )


def test_merges_block_scalars_and_tags():
    assert_agrees("""
extra:
  settings:
    base: &base {a: 1, list: &list [1, 2], day: 2020-01-02}
    other: &other {a: 2, b: 2}
    first_wins: {<<: [*base, *other], c: *list}
    own_wins: {a: 9, <<: *other, 1: one, true: also one}
    folded: >
      two
      lines

      and more
    literal: |+
      kept

    tagged: [!!str 1, !!int '7', !!float 3, ! 12, !!null '']
""")


@pytest.fixture
def example(own_folder):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)


def test_print_merges_the_releases_defaults(example):
    network = fx_json("plan", "print", "--json", "--openfl", "1.6")["network"]
    assert "defaults" not in network
    assert network["settings"]["tls"] is True
    assert fx("plan", "print", "--get", "aggregator.settings.rounds_to_train").stdout == "3\n"
    assert (
        fx("plan", "print", "--get", "assigner.settings.task_groups.0.name").stdout == "learning\n"
    )
    refused("plan", "print", "--get", "aggregator.setings", saying="'aggregator.settings'")


def test_hash_gives_the_federation_id_and_port(example):
    plan = yaml.safe_load(fx("plan", "print").stdout)
    digest = hashlib.sha384(yaml.dump(plan).encode()).hexdigest()
    plan["network"]["settings"]["agg_addr"] = "agg.example.org"
    port = 49152 + int(hashlib.sha384(yaml.dump(plan).encode()).hexdigest()[:8], 16) % 11847
    assert fx("plan", "hash", env={"FQDN": "agg.example.org"}).stdout.splitlines() == [
        digest,
        f"federation id: plan.yaml_{digest[:8]}",
        f"auto port: {port} (with the aggregator on agg.example.org)",
    ]


def test_freeze(example):
    fx("plan", "freeze")
    (frozen,) = Path("plan").glob("plan_*.yaml")
    assert frozen.stem == "plan_" + hashlib.sha384(frozen.read_bytes()).hexdigest()[:8]
    assert frozen.read_text() == fx("plan", "print").stdout
    assert frozen.stat().st_mode & 0o777 == 0o400
    assert "already" in fx("plan", "freeze").stdout
    os.unlink("save/init.pbuf")
    refused("plan", "freeze", saying="not initialized")


def test_diff(example):
    merged = fx("plan", "print").stdout
    Path("other.yaml").write_text(merged)
    fx("plan", "diff", ".", "other.yaml")
    Path("other.yaml").write_text(merged.replace("percentage: 1.0", "percentage: 1") + "z: {}")
    assert fx("plan", "diff", ".", "other.yaml", status=1).stdout == (
        "- assigner.settings.task_groups.0.percentage: 1.0\n"
        "+ assigner.settings.task_groups.0.percentage: 1\n"
        '+ z: {"settings":{}}\n'
    )
