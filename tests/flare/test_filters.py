"""The filters, on NumPy's arrays."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flare.parties import Party, Task
from nvflare.apis.dxo import DXO, from_shareable
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.app_common.widgets.component_path_authorizer import ComponentPathAuthorizer
from nvflare.fuel.utils import fobs
from nvflare.private.privacy_manager import Scope

from fx_pipelines import InputError, flare
from support import ROOT, assert_identical, gaussian, new_key, refused, snr_db

SPEC = "quantize:bits=2+encrypted:key_file=model.key"
MODEL = {"w": gaussian(300, 300), "steps": np.array(7)}
SIZE = MODEL["w"].nbytes


@pytest.fixture(autouse=True)
def key(own_folder):
    new_key()


def server(**options):
    return Party("server", flare.ServerFilters(SPEC, "state"), **options)


def site(name="a", start=None, **options):
    return Party(name, flare.SiteFilters(SPEC, "state", start), **options)


def message(data, kind="WEIGHTS", round=None, **meta):
    shareable = DXO(kind, data, meta).to_shareable()
    if round is not None:
        shareable.set_header("current_round", round)
    return shareable


def data_of(shareable):
    return from_shareable(shareable).data


def train(hub, party, model, round, kind="WEIGHTS", says_round=True):
    """Returns the task, the step that the site took, and the server's next model."""
    task, step = Task(hub, party), gaussian(300, 300, seed=round + 1) / 100
    given = data_of(task.down(message(model, round=round if says_round else None)))
    result = {"w": step, "steps": np.array(1)}
    if kind == "WEIGHTS":
        result = {name: given[name] + result[name] for name in given}
    got = from_shareable(task.up(message(result, kind)))
    assert got.data_kind == kind and list(got.data) == list(model)
    return task, step, {k: v + (model[k] if kind != "WEIGHTS" else 0) for k, v in got.data.items()}


@pytest.mark.parametrize("kind", ["WEIGHTS", "WEIGHT_DIFF"])
@pytest.mark.parametrize("says_round", [True, False])
def test_training_sends_differences_both_ways(kind, says_round):
    hub, party, model, steps = server(), site(), MODEL, 0
    for round in range(4):
        task, step, model = train(hub, party, model, round, kind, says_round)
        steps += step
        assert max(map(len, task.wire[round == 0 :])) < SIZE / 12
    assert snr_db(steps, model["w"] - MODEL["w"]) > 12
    assert model["steps"] == 11


def test_each_site_may_train_a_model_of_its_own():
    hub, parties = server(), [site(name) for name in "abcd"]
    models = [{"w": gaussian(300, 300, seed=seed)} for seed in range(4)]
    for round in range(3):
        tasks = [Task(hub, party) for party in parties]
        given = [data_of(t.down(message(m, round=round))) for t, m in zip(tasks, models)]
        for task, got, model in zip(tasks, given, models):
            assert np.abs(model["w"] - got["w"]).max() < 0.05
            step = gaussian(300, 300, seed=9) / 100
            trained = data_of(task.up(message({"w": got["w"] + step})))
            assert snr_db(step, trained["w"] - model["w"]) > 5
            model.update(trained)
    assert max(len(sent) for task in tasks for sent in task.wire) < SIZE / 12


@pytest.mark.parametrize("restarts", [False, True])
def test_sites_may_take_turns_with_models_of_their_own(restarts):
    hub, parties = server(), [site(name) for name in "ab"]
    models = [{**MODEL, "w": MODEL["w"] + gaussian(300, 300, seed=seed) / 4} for seed in (8, 9)]
    for round in range(6):
        hub = server() if restarts else hub
        task, model = Task(hub, parties[round % 2]), models[round % 2]
        given = data_of(task.down(message(model, round=round)))
        assert np.abs(model["w"] - given["w"]).max() < 0.05
        assert round < 2 or len(task.wire[0]) < SIZE / 12
        step = gaussian(300, 300, seed=round + 1) / 100
        model.update(data_of(task.up(message({**given, "w": given["w"] + step}))))


def test_a_site_with_the_first_model_does_not_download_it():
    np.savez("start.npz", **MODEL)
    np.savez("other.npz", **{**MODEL, "w": MODEL["w"] + 1})
    hub, shared = server(), message(MODEL, round=0)
    for name, sizes in {"start": range(2000), "other": range(SIZE // 2, SIZE)}.items():
        task = Task(hub, site(name, f"{name}.npz"))
        assert_identical(data_of(task.down(shared)), MODEL)
        assert len(task.wire[0]) in sizes
    assert_identical(data_of(shared), MODEL)


def test_a_restart_costs_no_whole_model_and_the_end_removes_the_state():
    *_, model = train(server(), site(), MODEL, 0)
    hub, party = server(), site()
    task, *_ = train(hub, party, model, 1)
    assert max(map(len, task.wire)) < SIZE / 12
    for end in (hub, party):
        end.event("_end_run")
    assert not [path for path in Path("state").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["validate", "submit_model", "a_task_of_our_own"])
def test_any_other_task_goes_exactly_and_encrypted(name):
    hub, party = server(), site()
    *_, model = train(hub, party, MODEL, 0)
    other = {"w": MODEL["w"] + gaussian(300, 300, seed=9) / 100}
    task = Task(hub, party, name)
    if name == "submit_model":
        assert not task.down(Shareable()).get("DXO")
    else:
        assert_identical(data_of(task.down(message(other))), other)
    got = from_shareable(task.up(message({**other, "note": "patient-1"}, who="patient-2")))
    assert (got.data.pop("note"), got.meta) == ("patient-1", {"who": "patient-2"})
    assert_identical(got.data, other)
    assert b"patient" not in task.wire[1]
    assert len(train(hub, party, model, 1)[0].wire[0]) < SIZE / 12


def test_metrics_are_encrypted():
    task = Task(server(), site(), "validate")
    task.down(message(MODEL))
    assert data_of(task.up(message({"accuracy": 0.1}, "METRICS"))) == {"accuracy": 0.1}
    assert b"accuracy" not in task.wire[1]


def test_a_plain_message_is_refused():
    task = Task(server(), site(), "anything")
    with pytest.raises(InputError, match="server sent a plain message.*ServerFilters"):
        task.site.filter("data", "in", message(MODEL), task.at_site)
    with pytest.raises(InputError, match="site 'a' sent a plain message.*SiteFilters"):
        task.server.filter("result", "in", message(MODEL), task.at_server)
    with pytest.raises(InputError, match="one site gives to another"):
        task.site.filter("data", "out", message(MODEL), task.at_site)


def test_a_failure_reaches_the_server_with_nothing_else():
    task, failure = Task(server(), site()), make_reply("EXECUTION_EXCEPTION")
    DXO("WEIGHTS", MODEL).update_shareable(failure)
    got = task.server.filter("result", "in", failure, task.at_server)
    assert got.get_return_code() == "EXECUTION_EXCEPTION" and "DXO" not in got


def test_a_result_answers_only_its_own_task():
    hub, party = server(), site()
    first, second = Task(hub, party, "validate"), Task(hub, party, "validate")
    first.down(message(MODEL))
    first.up(message({"accuracy": 1.0}, "METRICS"))
    with pytest.raises(InputError):
        hub.filter("result", "in", fobs.loads(first.wire[1]), second.at_server)


def test_a_party_without_its_key_fails_its_first_task():
    hub, party = server(), site()
    Path("model.key").unlink()
    with pytest.raises(InputError, match="did not start.*model.key"):
        Task(hub, site("b")).down(message(MODEL))
    assert not hub.panics
    hub = server()
    with pytest.raises(InputError, match="did not start.*model.key"):
        Task(hub, party).down(message(MODEL))
    assert "model.key" in hub.panics[0]


def test_a_site_with_another_key_ends_the_job():
    hub = server()
    replace_key("model.key")
    with pytest.raises(InputError):
        Task(hub, site()).down(message(MODEL))
    assert "site 'a'" in hub.panics[0]


def replace_key(name):
    Path(name).unlink()
    new_key(name)


@pytest.mark.parametrize("file", ["model.key", "a.key"])
def test_a_new_key_serves_from_the_next_round(file):
    new_key("a.key")
    own = SPEC.replace("model", "a")
    hub = Party("server", flare.ServerFilters(SPEC, "state", sites={"a": own}, history="history"))
    party, left = (Party("a", flare.SiteFilters(SPEC, state, own=own)) for state in "xy")
    *_, model = train(hub, party, MODEL, 0)
    task = Task(hub, party)
    task.down(message(model, round=1))
    replace_key(file)
    task.up(message(model))
    task, *_ = train(hub, party, {**model, "w": model["w"] + 0.01}, 2)
    assert max(map(len, task.wire)) < SIZE / 12

    Path(file).unlink()  # A site that has only the old key.
    with pytest.raises(InputError):
        Task(hub, left).down(message(model, round=2))
    assert not hub.panics


def test_a_site_may_have_the_new_key_rounds_before_the_server():
    shutil.copy("model.key", "site.key")
    hub, party = server(), Party("a", flare.SiteFilters(SPEC.replace("model", "site"), "state"))
    replace_key("site.key")
    model = MODEL
    for round in range(4):
        if round == 2:
            shutil.copy("site.key", "model.key")
        task, _, model = train(hub, party, model, round)
        assert max(map(len, task.wire[round == 0 :])) < SIZE / 12


def test_a_site_whose_key_the_server_deletes_is_shut_out():
    specs = {name: SPEC.replace("model", name) for name in "ab"}
    for name in specs:
        new_key(f"{name}.key")
    hub = Party("server", flare.ServerFilters(SPEC, "state", sites=specs))
    a, b = (Party(name, flare.SiteFilters(SPEC, "state", own=specs[name])) for name in specs)
    late = Task(hub, b)
    late.down(message(MODEL, round=0))
    *_, model = train(hub, a, MODEL, 0)
    Path("b.key").unlink()
    hub.event("_round_started")
    assert [client.name for client in hub.engine.get_clients()] == ["a"]
    train(hub, a, model, 1)
    with pytest.raises(InputError, match="'b' is not one of"):
        late.up(message(MODEL))
    with pytest.raises(InputError, match="'b' is not one of"):
        Task(hub, b).down(message(model, round=1))
    Path("a.key").unlink()
    hub.event("_round_started")
    assert "no site's key" in hub.panics[-1]
    hub.event("_about_to_end_run")
    assert len(hub.engine.get_clients()) == 2


def test_every_other_filter_sees_the_weights():
    seen = []
    spy = SimpleNamespace(process=lambda given, ctx: seen.append(list(data_of(given))) or given)

    def spied(data, result):
        scope = Scope()
        scope.task_data_filters[data].append(spy)
        scope.task_result_filters[result].append(spy)
        return {
            "scope": scope,
            "task_data_filters": {f"train/{data}": [spy]},
            "task_result_filters": {f"train/{result}": [spy]},
        }

    train(server(**spied("out", "in")), site(**spied("in", "out")), MODEL, 0)
    assert seen == [list(MODEL)] * 8


def test_the_manual_has_the_json_that_add_writes_and_the_line_that_allows_it():
    page = (ROOT / "man/fx-federation.7.md").read_text()
    shown = [json.loads(line) for line in re.findall(r'^    (\{"id": "fx".*)', page, re.MULTILINE)]
    (allowed,) = re.findall(r'^    "class_allow_list": \[.*"(.+)"\]', page, re.MULTILINE)
    Path("client.py").touch()
    recipe = NumpyFedAvgRecipe(name="job", model=[1.0], min_clients=2, train_script="client.py")
    flare.add(recipe, "SPEC")
    recipe.export("out")
    for role, component in zip(("server", "client"), shown, strict=True):
        (config,) = Path("out").rglob(f"config_fed_{role}.json")
        assert component in json.loads(config.read_text())["components"]
        assert ComponentPathAuthorizer._path_matches_prefix(component["path"], allowed)


def test_a_fobs_file_is_refused_by_its_name():
    DXO("WEIGHTS", MODEL).to_file("model.pt")
    refused("model", "inspect", "model.pt", saying="NVIDIA FLARE's FOBS")
