"""Every test runs in an empty folder of its own, with no key in the environment."""

import os
import sys
from pathlib import Path

import pytest

# Not pytest's own `pythonpath` setting: Ubuntu 22.04 has pytest 6, which ignores it.
TESTS = Path(__file__).resolve().parent
sys.path[:0] = [str(TESTS), str(TESTS.parent / "pipelines/python")]

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "FX_KEY",
        "FX_KEY_FILE",
        "FX_PASSPHRASE",
        "FX_NEW_PASSPHRASE",
        "FX_CPU",
        "COLUMNS",
        "NO_COLOR",
        "VIRTUAL_ENV",
    ):
        monkeypatch.delenv(name, raising=False)
    # An OpenFL on PATH would decide which release a plan is for.
    folders = [
        folder
        for folder in os.get_exec_path()
        if not any(Path(folder).parent.glob("lib/*/site-packages/openfl"))
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("FQDN", "localhost")  # Spares `fx plan hash` a look-up.
    # A sanitizer's usual exit status, 1, would pass for a clean refusal.
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        monkeypatch.setenv(name, "exitcode=99:" + os.environ.get(name, ""))
