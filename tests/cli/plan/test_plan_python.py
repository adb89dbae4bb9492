"""`fx plan validate` finds a name that src plainly lacks, and is silent if it may be there."""

from pathlib import Path

import pytest

from support.plans import edit, findings

METHODS = "    def validate_task(self): self.eval()\n    def fit_task(self): pass\n"
STOCK = "from openfl.federated import PyTorchTaskRunner\n"
DERIVED = "class Runner(PyTorchTaskRunner):\n" + METHODS
PLAIN = "class Runner:\n" + METHODS


@pytest.fixture(autouse=True)
def sources(workspace):
    Path("src").mkdir()
    edit("train_task", "fit_tsk")


def check(loader="class Loader: pass", runner="from mine import Runner"):
    Path("src/loader.py").write_text(loader)
    Path("src/runner.py").write_text(runner)
    return [(f["rule"], f["severity"], f["help"]) for f in findings()]


@pytest.mark.parametrize(
    "rest", ["", "# Loader", "'''\nLoader's\n'''", 'x = "\\" Loader"', "import MyLoader", "'\\"]
)
def test_missing_class(rest):
    found = check(loader="class Loadr: pass\n" + rest)
    assert found == [("missing-source", "error", "did you mean 'Loadr'?")]


@pytest.mark.parametrize(
    "code",
    [
        "from mine import *",
        "from mine import (\n    Other as Loader,\n)",
        "x = '#'; Loader = make()",
        "if True:\n    class Loader: pass",
        "globals()['Loader'] = make()",
        "def __getattr__(name): return make()",
    ],
)
def test_class_may_be_supplied(code):
    assert check(loader=code) == []


@pytest.mark.parametrize(
    "code",
    [
        PLAIN,
        STOCK + DERIVED,
        STOCK + DERIVED + "    def __init__(self): super(Runner, self).__init__()",
        "class Runner(Base):\n" + METHODS,
        "@with_tasks\n" + PLAIN,
    ],
)
def test_missing_function(code):
    assert check(runner=code) == [("missing-source", "warning", "did you mean 'fit_task'?")]


@pytest.mark.parametrize(
    "code",
    [
        "class Runner(Base): pass",
        PLAIN + "    fit_tsk = fit_task",
        PLAIN + "    def __getattr__(self, name): pass",
    ],
)
def test_function_may_be_supplied(code):
    assert check(runner=code) == []


def test_function_of_a_task_that_never_runs():
    edit("validation, train]", "validation]")
    assert check(runner=PLAIN) == []


def test_runner_may_report_a_global_score_from_training():
    edit("[aggregated_model_validation, ", "[")
    assert [rule for rule, _, _ in check()] == ["no-best-model"]
    assert check(runner="from mine import Runner\nRunner.tags = ['validate_agg']") == []
