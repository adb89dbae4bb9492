"""The library names options in words, and the command line shows their flags."""

import os
import re
import subprocess
from pathlib import Path

from support import FX, ROOT, fx, refused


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
    named = {n for _, code in library_sources() for n in re.findall(r'fx_option\("(.*?)"\)', code)}
    assert "key_file" in named
    assert {name.replace("_", "-") for name in named} <= flags


def test_a_hint_shows_the_flag_and_a_path_stays_as_it_is():
    create = ("workspace", "create", "--prefix", "the force option")
    fx(*create)
    refused(*create, saying="with --prefix, or")
    refused(*create, saying="'the force option/plan/plan.yaml'")


def test_a_users_words_are_not_taken_for_an_option():
    refused("model", "inspect", "the force option.pt", saying="'the force option.pt'")


def test_a_workspace_has_its_stages_settings():
    fx("workspace", "create", "--prefix", ".", "--template", "skc")
    plan = Path("plan/plan.yaml").read_text()
    assert re.search(r"\n    p_sparsity: 0.1 # .+\n", plan)
    assert re.search(r"\n    n_clusters: 6 # .+\n", plan)


def test_no_string_names_the_program_but_an_example():
    """OpenFL's commands keep the name fx, and so does the opening of a signature's comment."""
    ours = r"(?<![\w/.-])fx (?:model |history|key generate|plan (?!initialize)|workspace (?:create|resume|check))"
    for folder in ("cli", "core", "pipelines", "plans"):
        for path in (ROOT / folder).rglob("*.[ch]"):
            code = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
            code = re.sub(r'(\.examples =|print_examples\(stream,)(\s*"(\\.|[^"\\])*")+', "", code)
            assert not re.findall(ours + ".*", code), path


def test_hints_and_help_name_the_program_as_it_was_called():
    os.symlink(FX, "fx-pipelines")

    def said(*words):
        result = subprocess.run(["./fx-pipelines", *words], capture_output=True, text=True)
        return result.stdout + result.stderr

    assert "did you mean 'fx-pipelines model save'?" in said("model", "sav")
    assert "see 'fx-pipelines model save --help'" in said("model", "save", "--nothing")
    assert "\n  fx-pipelines model save -i best" in said("model", "save", "--help")
    Path("bad.key").write_text("no key")
    hint = "'fx-pipelines key generate -o FILE'"
    model = ROOT / "tests/data/v1/good-encrypted.pbuf"
    assert hint in said("model", "verify", model, "--key-file", "bad.key")
