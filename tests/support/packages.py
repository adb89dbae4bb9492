"""What the tests of fx's packages share."""

from pathlib import Path

from support import fx
from support.shell import BUILD, make_here, run

VERSION = fx("--version").stdout.split()[1]


def module_files(folder):
    package = Path(folder, "fx_pipelines")
    return {path.relative_to(package) for path in package.rglob("*.py")}


def unpack_tarball():
    make_here("dist")
    run(f"mkdir source && tar xf {BUILD}/fx-{VERSION}.tar.gz -C source --strip-components 1")
