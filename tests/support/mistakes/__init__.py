"""Changes to the sound plan, as support.plans.edit takes them. The modules here list mistakes."""

import pytest

from support.plans import KC, ROUNDS, TRAIN


def policy(name, settings):
    return f"straggler_handling_policy:\n  template: openfl.component.{name}\n  settings: {{{settings}}}"


def aggregation(text):
    return TRAIN, f"{TRAIN}    aggregation_type: {text}\n"


def chain(*stages):
    listed = ", ".join(f"{{template: {stage}}}" for stage in stages)
    return KC, f"fx_pipelines.ChainPipeline\n  settings: {{stages: [{listed}]}}"


def case(rule, severity, at, saying, *changes, release="1.7"):
    """`at` is the text that the finding must point to."""
    return pytest.param(rule, severity, at, saying, changes, release, id=f"{rule}-{saying}")


FUNCTIONS = "openfl.interface.aggregation_functions"
QUANTIZE = KC, "fx_pipelines.QuantizePipeline\n  settings: {bits: 0.25}"
FX_AGGREGATOR = "openfl.component.Aggregator", "fx_pipelines.openfl.Aggregator"
FX_COLLABORATOR = "openfl.component.Collaborator", "fx_pipelines.openfl.Collaborator"
FX_CLASSES = (*FX_AGGREGATOR, *FX_COLLABORATOR)
EXACT_INIT = "{bits: 0.25}", "{bits: 0.25, exact_init: true}"
FEDERATION = (*FX_CLASSES, *QUANTIZE, *EXACT_INIT)
SHARED_OPTIMIZER = "opt_treatment: RESET", "opt_treatment: CONTINUE_GLOBAL"


def aggregator_setting(text):
    return ROUNDS, f"{ROUNDS}\n    {text}"


def cutoff(settings):
    return "", policy("CutoffTimeBasedStragglerHandling", settings)


def renamed(*names):
    """The first sites under other names, in both files."""
    pairs = zip(("north", "south", "east"), names)
    return [text for old, new in pairs for text in (f"- {old}", f"- {new}", f"{old},", f"{new},")]


def split_for(count):
    return "batch_size: 64", f"batch_size: 64\n    collaborator_count: {count}"


TOO_MANY = cutoff("straggler_cutoff_time: 9, minimum_reporting: 4")
NO_DATA = "north,data/1\nsouth,data/2\neast,data/3", "# name,path"
