"""Fixtures that several files here share."""

import shutil

import pytest

from support import DATA


@pytest.fixture
def workspace(own_folder):
    """The sound plan that support.plans edits, with its cols.yaml and data.yaml."""
    shutil.copytree(DATA / "workspace", ".", dirs_exist_ok=True)
