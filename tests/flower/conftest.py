"""Flower calls out unless it is told not to, before it is imported."""

import os
import subprocess

import pytest

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


@pytest.fixture
def key(own_folder):
    subprocess.run([os.environ["FX"], "key", "generate", "-o", "model.key"], check=True)
    return "model.key"
