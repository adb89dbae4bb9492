"""fx as pip installs it: from the wheel, a git URL or a folder."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from support import ROOT
from support.packages import VERSION, module_files, unpack_tarball
from support.shell import BUILD, make_here, run

PIP = f"{sys.executable} -m pip"
FROM_SOURCE = (
    f"{PIP} install --no-index --no-deps --no-build-isolation --no-cache-dir --target site"
)
WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)
# What the manylinux standard lets a wheel take from the system.
SYSTEM = re.compile(r"lib(c|m|dl|pthread|resolv|rt|z)\.so|ld-linux")


@pytest.fixture(scope="module")
def wheel():
    make_here("wheel")
    (path,) = (BUILD / "wheel").iterdir()
    return path


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """With the system's NumPy, and installed with no compiler on PATH."""
    folder = tmp_path_factory.mktemp("wheel") / "env[1]{a,b}"
    run(f"{sys.executable} -m venv --system-site-packages --without-pip '{folder}'")
    run(
        f"'{folder}/bin/python' -m pip install --no-index --ignore-installed --no-deps {wheel}",
        PATH="",
    )
    return folder


@pytest.fixture
def keras_file():
    with h5py.File("model.h5", "w") as file:
        file.attrs["layer_names"] = [b"dense"]
        file.create_group("dense").attrs["weight_names"] = [b"dense/kernel:0"]
        file["dense/dense/kernel:0"] = WEIGHTS


def libraries_loaded_by(command, **env):
    run(command, LD_DEBUG="libs", LD_DEBUG_OUTPUT="loaded", **env)
    log = "".join(path.read_text() for path in Path().glob("loaded.*"))
    return {Path(path).resolve() for path in re.findall(r"calling init: (.+)", log)}


def assert_converts_keras(program, **env):
    run(f"{program} model save -i model.h5 -o model.npz --force", **env)
    (saved,) = np.load("model.npz").values()
    assert np.array_equal(saved, WEIGHTS)


def test_the_wheel_is_small_and_has_a_notice_for_each_library(wheel):
    assert re.fullmatch(rf"fx_pipelines-{VERSION}-py3-none-manylinux_\w+\.whl", wheel.name)
    assert wheel.stat().st_size < 15_000_000
    info = zipfile.Path(wheel, f"fx_pipelines-{VERSION}.dist-info/")
    grafted = json.loads((info / "sboms/auditwheel.cdx.json").read_text())["components"]
    packages = {each["name"] for each in grafted if each["purl"].startswith("pkg:deb")}
    assert any("hdf5" in name for name in packages)
    assert packages <= {notice.name for notice in (info / "licenses").iterdir()}
    assert (info / "licenses/Apache-2.0").exists()


def test_the_wheel_takes_only_its_own_name(venv):
    assert [path.name for path in (venv / "bin").glob("fx*")] == ["fx-pipelines"]
    assert (venv / "bin/fx-pipelines").read_bytes().startswith(b"\x7fELF")
    (site,) = venv.glob("lib/*/site-packages")
    assert module_files(site) == module_files(ROOT / "pipelines/python")
    assert (site / "fx_pipelines/py.typed").exists()


def test_the_program_loads_only_the_wheels_libraries(venv, keras_file):
    Path("linked").symlink_to(venv / "bin/fx-pipelines")
    assert run("./linked --version").split()[1] == VERSION
    assert_converts_keras("./linked")
    loaded = libraries_loaded_by("./linked model save -i model.npz -o again.h5")
    assert any(path.name.startswith("libhdf5") for path in loaded)
    assert [
        path for path in loaded if venv not in path.parents and not SYSTEM.match(path.name)
    ] == []


def test_the_module_loads_the_wheels_hdf5(venv, keras_file):
    script = (
        "import fx_pipelines as fx; (w,) = fx.load('model.h5').values(); "
        f"assert w.tolist() == {WEIGHTS.tolist()} and fx.__version__ == '{VERSION}'"
    )
    loaded = libraries_loaded_by(f"'{venv}/bin/python' -c \"{script}\"")
    ours = [path for path in loaded if re.match("lib(hdf5|fx|sodium|isal)", path.name)]
    assert any(path.name.startswith("libhdf5") for path in ours)
    assert all(venv in path.parents for path in ours)


def test_the_program_hands_over_to_openfl(venv):
    Path("fx").write_text('#!/bin/sh\necho OpenFL "$@"\n')
    Path("fx").chmod(0o755)
    printed = run("fx-pipelines aggregator start", PATH=f"{venv}/bin:{os.getcwd()}")
    assert printed == "OpenFL aggregator start\n"


@pytest.mark.parametrize("where", ["--target site", "--prefix site", "--user"])
def test_the_program_finds_its_package(wheel, where):
    install = f"{PIP} install --no-index --no-deps --ignore-installed {where} {wheel}"
    run(install, PYTHONUSERBASE=os.path.abspath("site"), PIP_BREAK_SYSTEM_PACKAGES="1")
    (program,) = Path("site").rglob("fx-pipelines")
    assert run(f"{program} --version").split()[1] == VERSION
    shutil.rmtree(next(Path("site").rglob("fx_pipelines")))
    assert re.search(r"(?s)has no fx_pipelines/.*\n3\n", run(f"{program} 2>&1; echo $?"))


def test_pip_builds_from_a_git_url(keras_file):
    unpack_tarball()
    run(
        "cd source && git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
    )
    url = f"git+file://{Path('source').resolve()}#subdirectory=pipelines/python"
    run(f"{FROM_SOURCE} '{url}' && rm -rf source", CFLAGS="-O0")
    assert_converts_keras("site/bin/fx-pipelines")
    show = "import fx_pipelines as fx; print(fx.__version__, len(fx.load('model.h5')))"
    assert run(f'{sys.executable} -c "{show}"', PYTHONPATH="site") == f"{VERSION} 1\n"


@pytest.mark.parametrize("lacking", [{"PATH": "/absent"}, {"CC": "absent-cc"}])
def test_pip_installs_nothing_that_it_cannot_build(lacking):
    with pytest.raises(AssertionError, match="(?s)cannot build fx.*'make deps'"):
        run(f"{FROM_SOURCE} {ROOT}/pipelines/python", **lacking)
    assert not Path("site").exists()


def test_pip_refuses_the_module_without_the_rest():
    shutil.copytree(ROOT / "pipelines/python", "project")
    with pytest.raises(AssertionError, match="only as part of fx's whole source"):
        run(f"{FROM_SOURCE} ./project")


def test_nothing_installs_the_bare_name():
    """Anybody could register it on PyPI."""
    bare = re.compile(rb"pip3? install[^\n`]* ['\"]?fx[-_]pipelines(?![-/\w])")
    texts = [ROOT / "README.md", *(ROOT / "man").iterdir(), *(ROOT / "plans/templates").rglob("*")]
    assert [path for path in texts if path.is_file() and bare.search(path.read_bytes())] == []
