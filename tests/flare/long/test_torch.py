"""The filters on torch's tensors, and FLARE's checkpoints."""

import json
from pathlib import Path

import pytest
import torch
from flare import deployment
from flare.job import torch_job
from flare.parties import Party, Task
from nvflare.apis.dxo import DXO, from_shareable
from nvflare.app_opt.pt.model_persistence_format_manager import PTModelPersistenceFormatManager

from fx_pipelines import flare
from support import fx, new_key
from support.torch_models import assert_same, network


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["WEIGHTS", "WEIGHT_DIFF"])
def test_tensors_keep_their_type(dtype, kind):
    torch.manual_seed(0)
    server = Party("server", flare.ServerFilters("quantize:bits=2", "state"))
    site = Party("a", flare.SiteFilters("quantize:bits=2", "state"))
    model = {"w": torch.randn(300, 300).to(dtype), "steps": torch.tensor(3)}
    for round in range(3):
        task, shareable = Task(server, site), DXO("WEIGHTS", model).to_shareable()
        shareable.set_header("current_round", round)
        given = from_shareable(task.down(shareable)).data
        if round == 0:
            assert_same(given, model)
        step = {"w": (torch.randn(300, 300) / 10).to(dtype), "steps": torch.tensor(1)}
        result = {k: given[k] + step[k] for k in step} if kind == "WEIGHTS" else step
        got = from_shareable(task.up(DXO(kind, result).to_shareable())).data
        assert [tensor.dtype for tensor in got.values()] == [dtype, torch.int64]
        moved = got if kind == "WEIGHT_DIFF" else {k: got[k] - model[k] for k in got}
        assert (moved["w"] - step["w"]).norm() < step["w"].norm() * 0.6 and moved["steps"] == 1
        assert max(map(len, task.wire[round == 0 :])) < 300 * 300 * 2.2 / 8 + 2000
        model = {k: model[k] + moved[k] for k in model}


def test_flare_loads_what_is_saved_like_its_checkpoint():
    model = network().state_dict()
    torch.save(PTModelPersistenceFormatManager(model).to_persistence_dict(), "global.pt")
    fx("model", "save", "-i", "global.pt", "-o", "plain.npz")
    fx("model", "save", "-i", "plain.npz", "--like", "global.pt", "-o", "new.pt")
    assert_same(PTModelPersistenceFormatManager(torch.load("new.pt")).var_dict, model)


def test_a_deployed_recipe_in_bfloat16_with_a_key_for_each_site():
    def spec(key):
        return f"quantize:bits=2+encrypted:key_file={Path.cwd() / key}.key"

    for name in ("model", *deployment.SITES):
        new_key(f"{name}.key")
    sites = {site: spec(site) for site in deployment.SITES}
    lines = (
        "import torch_job; from fx_pipelines import flare; recipe = torch_job.recipe(); "
        f"flare.add(recipe, '{spec('model')}', sites={sites}, own='{spec('{SITE_NAME}')}')"
    )
    deployment.run("", 0, lines)

    (final,) = Path("result").rglob("FL_global_model.pt")
    local = {site: torch_job.score(torch.load(f"{site}.pt")) for site in deployment.SITES}
    local["SRV_FL_global_model.pt"] = loss = torch_job.score(torch.load(final)["model"])
    assert loss < torch_job.score(torch_job.Net().state_dict()) / 4
    (table,) = Path("result").rglob("cross_val_results.json")
    scores = {name: {"loss": loss} for name, loss in local.items()}
    assert json.loads(table.read_text()) == dict.fromkeys(deployment.SITES, scores)
    assert "round 1 " in fx("history", "add", final).stdout
