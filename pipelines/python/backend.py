"""Lets pip build the module, libfx and the program from source (PEP 517), through the Makefile."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

CANNOT_BUILD = """\
error: cannot build fx; the cause is above
help: it needs make, a C compiler and several libraries with their headers. On Debian or Ubuntu,
      'make deps' in fx's source installs them. Or run 'make wheel' on another machine, and
      install that file here, which needs none of them."""
CANNOT_LOAD = """\
error: fx was built, but does not load; the cause is above
help: if a library is outside the system's folders, add -Wl,-rpath,FOLDER to LDFLAGS"""
INCOMPLETE = """\
error: this folder builds only as part of fx's whole source
help: give pip pipelines/python inside a clone, or inside the tarball of 'make dist'"""


def _run(command: list[str | Path], failure: str) -> None:
    try:
        subprocess.run(command, check=True)
    except FileNotFoundError:
        sys.exit(f"'{command[0]}' is not installed\n{failure}")
    except subprocess.CalledProcessError:
        sys.exit(failure)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if not (SOURCE / "cli/wheel/wheel.mk").exists():
        sys.exit(INCOMPLETE)
    # A fresh folder, since objects of an earlier attempt may have been built with other flags.
    with tempfile.TemporaryDirectory() as build:
        # With -s, V=1 leaves only the errors.
        _run(["make", "-s", "V=1", "-C", SOURCE, f"BUILD={build}", "wheel-tree"], CANNOT_BUILD)
        (tree,) = Path(build).glob("wheel-parts/fx_pipelines-*")
        load = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
        _run([sys.executable, "-c", load, *tree.glob("fx_pipelines/lib*.so*")], CANNOT_LOAD)
        _run([sys.executable, "-m", "wheel", "pack", "-d", wheel_directory, tree], CANNOT_BUILD)
    return next(Path(wheel_directory).glob(f"{tree.name}-py3-none-linux_*.whl")).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    sys.exit(INCOMPLETE)
