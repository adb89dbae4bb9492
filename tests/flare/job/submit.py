"""Builds a recipe, runs on it the lines that add fx, submits the job and waits for it."""

import shutil
import sys
from pathlib import Path

from model_files import Locator, Persistor
from nvflare.app_common.widgets.validation_json_generator import ValidationJsonGenerator
from nvflare.app_common.workflows.cross_site_model_eval import CrossSiteModelEval
from nvflare.fuel.flare_api.flare_api import new_secure_session
from nvflare.job_config.script_runner import FrameworkType
from nvflare.recipe.fedavg import FedAvgRecipe

kit, sites, rounds, ending, lines = sys.argv[1:]
recipe = FedAvgRecipe(
    name="live",
    model_persistor=Persistor(),
    min_clients=int(sites),
    num_rounds=int(rounds),
    train_script=str(Path(__file__).with_name("client.py")),
    framework=FrameworkType.NUMPY,
)
exec(lines)
if ending == "cross-site":  # Added after fx, which must cover its tasks all the same.
    locator = recipe._job.to_server(Locator())
    recipe._job.to_server(ValidationJsonGenerator())
    recipe._job.to_server(CrossSiteModelEval(model_locator_id=locator))
recipe.add_server_config({"server": {"task_request_interval": 0.5}})
recipe.export("exported")

session = new_secure_session(Path(kit).name, kit, timeout=60)
job = session.submit_job(str(Path("exported/live").absolute()))
session.monitor_job(job, poll_interval=0.5)
status = session.get_job_meta(job)["status"]
shutil.move(session.download_job_result(job), "result")
session.close()
sys.exit(None if status == "FINISHED:COMPLETED" else status)
