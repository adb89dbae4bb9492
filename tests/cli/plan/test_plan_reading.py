"""Odd YAML, silencers, secrets on broken lines, and plans that ask for much work."""

from pathlib import Path

import pytest
import yaml

from support import fx
from support.plans import COLS, PLAN, ROUNDS, SECRET, SITES, edit, findings

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.mark.parametrize(
    "value",
    [
        "{a: , 'd': {e: }, f: 'g:,', h: \"i:]\"}",
        "b:,c?",
        "|\n    {a:} \\ud83d",
        r'"\U0001F600 \0 \x00 \\ud83d \ud7ff"',
        r"""['\ud83d', \ud83d, {"\ue000":}]""",
        "['what?', ? a]",
    ],
)
def test_what_pyyaml_loads_is_loaded_alike(value):
    PLAN.write_text(f"extra:\n  settings: {{}}\n  value: {value}\n", encoding="utf-8")
    assert fx("plan", "print").stdout == yaml.dump(yaml.safe_load(PLAN.read_bytes()))


@pytest.mark.parametrize("value", ["[what?]", "{a: b?}", "{a?b: c}", "[[a], b ? c]"])
def test_a_question_mark_in_brackets_is_refused_as_by_pyyaml(value):
    edit("", f"extra:\n  value: {value}")
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load(PLAN.read_text())
    assert ["bare '?'" in finding["message"] for finding in findings()] == [True]


@pytest.mark.parametrize(
    ("value", "step"),
    [("{a:}", "a space after the colon"), ("[c:]", "a space after"), (r'"\ud83d"', "eight digits")],
)
def test_what_only_pyyaml_loads_is_refused_with_the_way_out(value, step):
    edit("", f"extra:\n  value: {value}")
    before = PLAN.read_bytes()
    assert [step in finding["help"] for finding in findings()] == [True]
    assert step in fx("plan", "set", "aggregator.settings.rounds_to_train", 3, status=1).stderr
    assert PLAN.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("    " + ROUNDS, "\xa0" * 4 + ROUNDS, "non-breaking space"),
        (ROUNDS, ROUNDS.replace(" ", "\xa0"), "non-breaking space"),
        ("- north", "-\xa0north", "non-breaking space"),
        ("aggregator:", "```yaml\naggregator:", "Markdown"),
        ("", "```", "Markdown"),
        ("north,", "```\nnorth,", "Markdown"),
    ],
)
def test_what_comes_with_pasted_text_is_named(old, new, name):
    edit(old, new)
    assert any(name in finding["message"] for finding in findings())


def test_a_non_breaking_space_is_fine_within_text():
    edit("", "extra: {a: 10\xa0MB, b: ' \xa0'}  # \xa0")
    assert findings() == []


@pytest.mark.parametrize(
    ("comment", "rules"),
    [
        ("# fx: ignore", []),
        ("# fx: ignore[tls-off, wrong-type] as agreed", []),
        ("# fx: ignore=wrong-type", []),
        ("# fx: ignore[tls-off]", ["wrong-type"]),
        ("# fx: ignore[wrong-type, tls-of]", ["bad-silencer"]),
        ("# fx: ignore: tls-off", ["wrong-type", "bad-silencer"]),
        ("# fx: ignore[TLS-OFF]", ["wrong-type", "bad-silencer"]),
        ("# fx: ignore[]", ["wrong-type", "bad-silencer"]),
        ("#fx:ignore", ["wrong-type", "bad-silencer"]),
    ],
)
def test_silencers(comment, rules):
    edit(ROUNDS, f"{ROUNDS}x  {comment}")
    assert [finding["rule"] for finding in findings()] == rules


def test_only_a_real_lfs_pointer_is_a_note():
    edit("save/init.pbuf", "Git LFS.pbuf")
    Path("Git LFS.pbuf").write_bytes(b"\n\x7f")
    errors = [f["rule"] for f in findings() if f["severity"] == "error"]
    assert errors == ["state-file", "state-path", "state-path"]  # There is no folder save.
    Path("Git LFS.pbuf").write_text("version https://git-lfs.github.com/spec/v1\nsize 1\n")
    assert findings() == []


@pytest.mark.parametrize(
    "line", [f"a: {SECRET}: b", "password: hunter2: b", "password: *hunter2", "key: !!int hunter2"]
)
def test_a_secret_on_a_broken_line_is_not_shown(line):
    edit("", line)
    shown = fx("plan", "validate", status=1).stdout
    assert "[syntax]" in shown
    assert SECRET[:8] not in shown
    assert "hunter2" not in shown


def test_aliases_expand_to_a_limited_size():
    edit("", f"extra:\n  a: &a [{'x' * 100_000}]\n  b: [{'*a, ' * 200}]")
    assert ["16 MiB" in finding["message"] for finding in findings()] == [True]
    assert "16 MiB" in fx("plan", "hash", status=1).stderr


def test_each_finding_on_a_long_line_has_its_own_excerpt():
    edit("", "extra: {é: [" + ", ".join(f"{i}e-3" for i in range(1, 300)) + "]}")
    lines = fx("plan", "validate").stdout.splitlines()
    marked = [
        above[line.index("^") : line.rindex("^") + 1]
        for above, line in zip(lines, lines[1:])
        if line.endswith("^")
    ]
    assert marked == [f"{i}e-3" for i in range(1, 300)]


def test_every_mismatched_name_is_reported():
    COLS.write_text("collaborators:\n" + "".join(f"- site-{i}\n" for i in range(1000)))
    SITES.write_text("".join(f"site_{i},data\n" for i in range(1000)))
    assert sum(finding["rule"] == "name-mismatch" for finding in findings()) == 2000


@pytest.mark.parametrize(("content", "saying"), [(b"# caf\xe9", "UTF-8"), (b"a: [", "YAML")])
def test_a_broken_defaults_file_is_reported_where_the_plan_names_it(content, saying):
    Path("mine.yaml").write_bytes(content)
    edit("", "extra: {defaults: mine.yaml}")
    (finding,) = findings()
    assert (finding["file"], finding["line"]) == (str(PLAN), PLAN.read_text().count("\n"))
    assert saying in finding["message"] and "mine.yaml" in finding["message"]


@pytest.mark.parametrize("separator", ["\x85", "\u2028", "\u2029"])
def test_lines_are_counted_as_an_editor_counts_them(separator):
    edit("aggregator:", f"aggregator: # pasted{separator}", "0.001", "1e-3")
    line = PLAN.read_text().split("\n").index("    lr: 1e-3") + 1
    assert [(f["line"], f["column"]) for f in findings()] == [(line, 9)]
    assert findings("--fix") == []


def test_a_name_in_data_yaml_is_marked_by_its_characters():
    edit("east,", "zürich-öst,")
    assert "| zürich-öst,data/3\n    | ^^^^^^^^^^\n" in fx("plan", "validate").stdout
