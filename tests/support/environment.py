"""A stand-in for a virtual environment in which pip has installed OpenFL."""

from pathlib import Path


def environment(version):
    """Returns its bin folder. Its fx says what it got, and exits with 7."""
    root = Path(f"venv-{version}").resolve()
    (root / f"lib/python3.11/site-packages/openfl-{version}.dist-info").mkdir(parents=True)
    (root / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    (root / "bin").mkdir()
    (root / "bin/fx").write_text(f'#!/bin/sh\necho "OpenFL {version} got $*"; exit 7\n')
    (root / "bin/fx").chmod(0o755)
    return str(root / "bin")
