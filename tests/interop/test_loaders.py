"""fx's output in the real transformers and Lightning."""

import os
import shutil
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import pytest
import pytorch_lightning
import torch
import transformers

from support import fx, refused

TOKENS = torch.arange(6)[None]


def language_model(seed):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config).eval()


def assert_folder_predicts_like(folder, model):
    loaded, report = transformers.GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)


@pytest.fixture
def trained():
    model = language_model(1)
    torch.save(model.state_dict(), "trained.pt")
    fx("model", "pack", "-i", "trained.pt", "-o", "trained.pbuf", "--pipeline", "zstd")
    return model


@pytest.mark.parametrize("shard_size", ["1GB", "2KB"])
@pytest.mark.parametrize("safe", [True, False])
def test_a_folder_as_a_template(trained, safe, shard_size):
    language_model(0).save_pretrained("base", safe_serialization=safe, max_shard_size=shard_size)
    Path("base/tf_model.h5").write_text("old weights")
    fx("model", "save", "-i", "trained.pbuf", "--into", "base", "-o", "new/tuned")
    assert set(os.listdir("base")) - set(os.listdir("new/tuned")) == {"tf_model.h5"}
    assert_folder_predicts_like("new/tuned", trained)
    fx("model", "diff", "base", "base")
    refused("model", "save", "-i", "base", "--into", "base", "-o", "new/tuned", saying="--force")


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_shards_replace_a_whole_file(trained, name):
    trained.config.save_pretrained("out")
    shutil.copy("trained.pt", f"out/{name}")
    fx(
        "model",
        "save",
        "-i",
        "trained.pbuf",
        "-o",
        f"out/{name}",
        "--max-shard-size",
        2000,
        "--force",
    )
    assert not Path("out", name).exists() and len(list(Path("out").glob("*-of-*"))) > 2
    assert_folder_predicts_like("out", trained)


def test_a_plain_save_loads(trained):
    trained.config.save_pretrained("out")
    fx("model", "save", "-i", "trained.pbuf", "-o", "out/model.safetensors")
    assert_folder_predicts_like("out", trained)


def test_an_average_goes_into_a_folder_with_tied_weights(trained):
    language_model(0).save_pretrained("base")
    sites = ["trained.pt", "trained.pbuf"]
    step = ["--base", "trained.pt", "--optimizer", "adam", "--state", "moments.pbuf"]
    fx("model", "aggregate", *sites, *step, "--into", "base", "-o", "mean")
    assert_folder_predicts_like("mean", trained)


class Regressor(pytorch_lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def fit(model, steps, **options):
    trainer = pytorch_lightning.Trainer(
        max_steps=steps, accelerator="cpu", logger=False, enable_checkpointing=False
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(4, 3)), **options)
    return trainer


@pytest.mark.filterwarnings("ignore")
def test_lightning_loads_and_resumes_an_average():
    sites = {"a.ckpt": Regressor(3), "b.ckpt": Regressor(3)}
    for path, model in sites.items():
        fit(model, 2).save_checkpoint(path)
    fx("model", "aggregate", *sites, "--into", "a.ckpt", "-o", "mean.ckpt")
    mean = sum(model.layer.weight for model in sites.values()) / 2
    assert torch.allclose(Regressor.load_from_checkpoint("mean.ckpt").layer.weight, mean)
    assert fit(Regressor(3), 3, ckpt_path="mean.ckpt").global_step == 3
