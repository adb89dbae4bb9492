"""Flower calls out unless it is told not to, before it is imported."""

import os

import pytest

from support import new_key

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


@pytest.fixture(autouse=True)
def states(own_folder, tmp_path, monkeypatch):
    """The default folder of the parties' states."""
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "home"))
    return tmp_path / "home/fx_pipelines"


@pytest.fixture
def key(own_folder):
    return new_key()
