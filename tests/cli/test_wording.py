"""The library names options in words, and the command line shows their flags."""

import re
from pathlib import Path

from support import ROOT, fx, refused


def library_sources():
    for folder in ("core", "pipelines", "plans"):
        for path in (ROOT / folder).rglob("*.[ch]"):
            yield path, re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


def test_no_string_of_the_library_has_a_flag():
    for path, code in library_sources():
        code = re.sub(r'"\s+"', "", code)  # Joins a string that is split over lines.
        strings = re.findall(r"""'(?:\\.|[^'\\])'|"((?:\\.|[^"\\])*)\"""", code)
        assert not re.findall(r"--[a-z]\S*", " ".join(strings)), path


def test_every_option_that_the_library_names_exists():
    flags = set(re.findall(r"--([a-z-]+)", fx("completion", "bash").stdout))
    named = {n for _, code in library_sources() for n in re.findall(r'FX_OPTION\("(.*?)"\)', code)}
    assert "key_file" in named
    assert {name.replace("_", "-") for name in named} <= flags


def test_a_hint_shows_the_flag_and_a_path_stays_as_it_is():
    create = ("workspace", "create", "--prefix", "the force option")
    fx(*create)
    refused(*create, saying="with --prefix, or")
    refused(*create, saying="'the force option/plan/plan.yaml'")


def test_rules_show_flags():
    assert "with --openfl." in fx("plan", "validate", "--explain", "wrong-release").stdout
    fx("workspace", "create", "--prefix", ".")
    assert "with --openfl." in fx("plan", "validate", "--format", "sarif").stdout


def test_a_workspace_has_its_stages_settings():
    fx("workspace", "create", "--prefix", ".", "--template", "skc")
    plan = Path("plan/plan.yaml").read_text()
    assert re.search(r"\n    p_sparsity: 0.1 # .+\n", plan)
    assert re.search(r"\n    n_clusters: 6 # .+\n", plan)
