"""What fx says of plans, against the installed OpenFL: its templates, its defaults, and runs."""

import importlib.metadata
import inspect
import logging
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import openfl.component
import openfl.interface.workspace
import openfl.protocols.utils
import pytest
import yaml
from openfl.federated import Plan
from openfl.interface.cli_helper import WORKSPACE

from support import DATA, fx, gaussian
from support.mistakes import federation, spelling
from support.plans import COLS, KC, MODERN, PLAN, SITES, edit, findings

RELEASE = importlib.metadata.version("openfl")[:3]
DEFAULTS = WORKSPACE / "workspace/plan/defaults"
TEMPLATES = sorted(
    str(path.parents[1].relative_to(WORKSPACE))
    for path in WORKSPACE.glob("**/plan/plan.yaml")
    if "experimental" not in path.relative_to(WORKSPACE).parts
)
# The first names a runner that does not exist, and the second has two settings that 1.7 refuses.
BROKEN_TEMPLATES = {
    ("1.6", "default"): ["unknown-class"],
    ("1.7", "default"): ["unknown-class"],
    ("1.7", "torch_unet_kvasir"): ["unknown-setting"] * 2,
}
OUT_OF_REACH = {
    "syntax-itself": "PyYAML loads an endless list, and fx does not",
    "bad-value-65535": "no port is opened here",
    "unknown-class-'openfl'": "only a warning, since a site may have a package of that name",
    "name-mismatch-no site has a line": "only a warning, since a site may keep its own line",
    "name-mismatch-no line": "the same",
    "short-name-openfl.pipelines.KCPipeline": "only a warning, since fx itself takes the name",
    "wrong-release-cannot run": "OpenFL runs on, without Flower",
    "unknown-setting-Median": "OpenFL runs on, and silently takes the mean",
    "task-weight-weigh the same": "OpenFL runs on, with the wrong weights",
    "state-path-written over": "OpenFL runs on, and loses a model",
}
# Other releases would need Flower or PyTorch to run these.
ONLY_1_8 = "wrong-release-no connector", "wrong-release-fails to import"
MISTAKES = [
    mistake
    for mistake in spelling.MISTAKES + federation.MISTAKES
    if mistake.id not in OUT_OF_REACH
    and (RELEASE == "1.8" or mistake.id not in ONLY_1_8)
    and "fx_pipelines" not in str(mistake.values)  # Those are for fx's own code to refuse.
]


def plan_command(verb):
    return fx("plan", verb, "--openfl", RELEASE).stdout


def errors():
    return [f for f in findings(release=RELEASE) if f["severity"] == "error"]


@pytest.mark.parametrize("created", [False, True], ids=["shipped", "created"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_template(template, created):
    openfl.interface.workspace.create_dirs(Path())
    openfl.interface.workspace.create_temp(Path(), template)
    if created:  # The rest of OpenFL's `create`, less the pip that it runs before 1.8.
        openfl.interface.workspace.apply_template_plan(Path(), template)
    merged, resolved = Plan.parse(PLAN, resolve=False), Plan.parse(PLAN)

    assert [f["rule"] for f in errors()] == BROKEN_TEMPLATES.get((RELEASE, template), [])
    digest, federation_id, *port = plan_command("hash").splitlines()
    assert (digest, federation_id) == (merged.hash, f"federation id: {resolved.federation_uuid}")
    if merged.config["network"]["settings"]["agg_port"] == "auto":
        assert port[0].split()[2] == str(resolved.config["network"]["settings"]["agg_port"])

    init = Path(merged.config["aggregator"]["settings"]["init_state_path"])
    init.parent.mkdir(exist_ok=True)
    init.touch()
    plan_command("freeze")
    (frozen,) = PLAN.parent.glob("plan_*.yaml")
    ours = frozen.read_bytes()
    frozen.unlink()
    Plan.dump(PLAN, merged.config, freeze=True)
    assert frozen.read_bytes() == ours

    if Path("plan/defaults").is_dir():  # `print` alone would read the workspace's own copies.
        shutil.rmtree("plan/defaults")
    assert plan_command("print") == yaml.dump(merged.config)


def test_every_defaults_file():
    names = [str(path.relative_to(DEFAULTS)) for path in DEFAULTS.rglob("*.yaml")]
    PLAN.parent.mkdir()
    sections = {name: {"defaults": f"plan/defaults/{name}"} for name in names}
    PLAN.write_text(yaml.dump({"aggregator": {}, **sections}))
    assert plan_command("print") == yaml.dump(Plan.parse(PLAN, resolve=False).config)


@pytest.mark.parametrize("name", ["Aggregator", "Collaborator"])
def test_every_argument_is_a_known_setting(name):
    arguments = inspect.signature(getattr(openfl.component, name)).parameters.keys() - {"kwargs"}
    section = {"template": f"openfl.component.{name}", "settings": dict.fromkeys(arguments, [[]])}
    PLAN.parent.mkdir()
    PLAN.write_text(yaml.dump({name.lower(): section}))
    assert {f["rule"] for f in findings(release=RELEASE)} == {"wrong-type", "missing-key"}


SITE_CODE = '''
import numpy as np
from openfl.utilities import TensorKey

class Loader:
    def __init__(self, **_): pass

class Connector: pass

class Runner:
    """Asks for and returns tensors as the release's PyTorchTaskRunner does."""
    def __init__(self, **_): pass
    def initialize_tensorkeys_for_functions(self): pass
    def set_optimizer_treatment(self, treatment):
        self.holds_out = ALWAYS_HOLDS_OUT or treatment == "CONTINUE_GLOBAL"
    def get_train_data_size(self): return 1
    def get_valid_data_size(self): return 1

    def get_required_tensorkeys_for_function(self, function, **kwargs):
        if function == "validate_task" and kwargs["apply"] == "local":
            return [TensorKey("w", "LOCAL", 0, False, ("trained",))]
        return [TensorKey("w", "GLOBAL", 0, False, ("model",))]

    def validate_task(self, col_name, round_num, input_tensor_dict, **_):
        tags = "metric", "validate_" + "agg"  # Spelt out, it would keep no-best-model quiet.
        score = np.array(input_tensor_dict["w"].mean())
        return {TensorKey("acc", col_name, round_num, True, tags): score}, {}

    def train_task(self, col_name, round_num, input_tensor_dict, **_):
        trained = TensorKey("w", col_name, round_num, False, ("trained",))
        held = TensorKey("held", col_name, round_num + 1, False, ("model",))
        return {trained: input_tensor_dict["w"] / 2}, {held: np.array(0)} if self.holds_out else {}
'''


class Client:
    """One site's calls, straight to the aggregator. A site that would wait fails instead."""

    def __init__(self, aggregator, name):
        self.aggregator, self.name = aggregator, name

    def arguments(self, given):
        return given[1:] if RELEASE < "1.8" else given

    def get_aggregated_tensor(self, *given):
        site, rest = (self.name,), self.arguments(given)
        return self.aggregator.get_aggregated_tensor(
            *(site + rest if RELEASE < "1.9" else rest + site)
        )

    def send_local_task_results(self, *given):
        self.aggregator.send_local_task_results(self.name, *self.arguments(given))


def run_two_rounds():
    def parse():
        return Plan.parse(PLAN, COLS, SITES)

    plan = parse()
    weights = {"w": gaussian(64)}
    proto = openfl.protocols.utils.construct_model_proto(weights, 0, plan.get_tensor_pipe())
    openfl.protocols.utils.dump_proto(proto, "save/init.pbuf")
    aggregator = plan.get_aggregator()
    sites = {
        name: parse().get_collaborator(name, client=Client(aggregator, name))
        for name in plan.authorized_cols
    }
    for number in range(min(plan.rounds_to_train, 2)):
        for name, site in sites.items():
            for task in aggregator.get_tasks(name)[0] or []:
                site.do_task(task, number)
            site.tensor_db.clean_up(site.db_store_rounds)
        assert aggregator.round_number == number + 1, "the round never ends"


@pytest.fixture
def sound_workspace(monkeypatch):
    def wait(_):
        raise TimeoutError("waits for a tensor that never comes")

    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)
    for folder in "src", "save":
        Path(folder).mkdir(exist_ok=True)
    Path("src/runner.py").write_text(f"ALWAYS_HOLDS_OUT = {RELEASE < '1.9'}{SITE_CODE}")
    Path("src/loader.py").write_text("from src.runner import Loader\n")
    for module in [name for name in sys.modules if name.split(".")[0] == "src"]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.syspath_prepend(Path.cwd())
    clock = SimpleNamespace(time=time.time, sleep=wait)
    monkeypatch.setattr("openfl.component.aggregator.aggregator.time", clock)
    monkeypatch.setattr(logging.Logger, "metric", logging.Logger.info, raising=False)  # For 1.6.


@pytest.mark.usefixtures("sound_workspace")
@pytest.mark.parametrize(("rule", "severity", "at", "saying", "changes", "release"), MISTAKES)
def test_openfl_fails_where_fx_says_error(rule, severity, at, saying, changes, release):
    """Every mistake is tried under this release, whichever it was written for."""
    edit(*changes)
    text = PLAN.read_text().replace(KC, "openfl.pipelines.NoCompressionPipeline")  # KC is slow.
    if RELEASE >= "1.8" and release < "1.8":
        text = text.replace(" " + MODERN[0], " " + MODERN[1])
    if RELEASE < "1.8" <= release:
        text = text.replace(MODERN[1], MODERN[0])
    if RELEASE < "1.7":
        text = text.replace("use_tls", "tls").replace(
            "agg_addr", "disable_client_auth: 0\n    agg_addr"
        )
    PLAN.write_text(text)
    found = errors()
    try:
        run_two_rounds()
    except Exception as failure:
        assert found, f"OpenFL fails, and fx has no error: {failure!r}"
    else:
        assert not found, f"OpenFL runs this: {found[0]['message']}"
