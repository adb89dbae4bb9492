"""fx as a new user gets it: from the .deb, the tarball or a clone, used outside the checkout."""

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from support import EXAMPLE, ROOT, fx
from support.shell import BUILD, make_here, run


def module_files(folder):
    package = Path(folder, "fx_pipelines")
    return {path.relative_to(package) for path in package.rglob("*.py")}


def unpack_tarball():
    make_here("dist")
    run(f"mkdir source && tar xf {BUILD}/fx-*.tar.gz -C source --strip-components 1")


def from_tarball(prefix):
    unpack_tarball()
    run(f"make -C source install PREFIX={prefix} CFLAGS=-O0 && rm -r source")


def from_deb(prefix):
    make_here("deb")
    depends = run(f"dpkg-deb --field {BUILD}/fx_*.deb Depends")
    assert all(name in depends for name in ("libc6", "libsodium", "libyaml", "libzstd", "libzip"))
    run(f"dpkg-deb --extract {BUILD}/fx_*.deb {prefix.parent}")


@pytest.mark.parametrize("install", [from_deb, from_tarball])
def test_a_new_user(install):
    prefix = Path("root/usr").resolve()
    install(prefix)
    library = next(prefix.rglob("libfx.so")).parent
    env = {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "MANPATH": f"{prefix}/share/man",
        "PYTHONPATH": str(next(prefix.rglob("fx_pipelines")).parent),
    }
    run("fx workspace create --prefix study --template zstd", **env)
    os.chdir("study")
    shutil.copy(EXAMPLE / "save/best.pbuf", "trained.pbuf")
    run("fx plan validate --strict && fx model pack -i trained.pbuf", **env)
    assert "316,428 parameters" in run("fx model save -i init -o model.pt", **env)
    assert "EXIT STATUS" in run("man fx", **env)
    load = "import fx_pipelines; print(len(fx_pipelines.load('model.pt')))"
    assert run(f'{sys.executable} -c "{load}"', **env) == "18\n"

    manual = (ROOT / "man/libfx.3.md").read_text()
    Path("example.c").write_text(
        textwrap.dedent(
            re.search(r"    #include <fx.h>.*?\n    }\n", manual.split("# EXAMPLES")[1], re.S)[0]
        )
    )
    moved = f"--define-variable=libdir={library} --define-variable=includedir={prefix}/include"
    flags = f"$(pkg-config {moved if install is from_deb else ''} --cflags --libs fx)"
    run(f"cc -Wall -Werror example.c {flags} -o example", PKG_CONFIG_PATH=f"{library}/pkgconfig")
    assert "fc1.weight" in run("./example save/init.pbuf", LD_LIBRARY_PATH=str(library))


def test_a_clone_has_what_the_tarball_has():
    """So it installs alike. The files are as they are now, committed or not."""
    unpack_tarball()
    author = "-c user.name=t -c user.email=t@t"
    run(f"cd source && git init -q && git add . && git {author} commit -qm t")
    run(f"git clone -q file://{Path('source').resolve()} clone")
    run("diff --recursive --exclude .git source clone")


def test_another_name_and_uninstall():
    where = f"DESTDIR={os.getcwd()} PREFIX=/opt PROGRAM=fxc"
    make_here(f"install {where}")
    assert os.listdir("opt/bin") == ["fxc"] and Path("opt/share/man/man1/fxc.1").exists()
    assert Path("opt/share/bash-completion/completions/fxc").read_text().endswith(" fxc\n")
    installed = next(Path("opt").rglob("fx_pipelines")).parent
    assert module_files(installed) == module_files(ROOT / "pipelines/python")
    make_here(f"uninstall {where}")
    assert [path for path in Path().rglob("*") if not path.is_dir()] == []


def test_pip():
    shutil.copytree(ROOT / "pipelines/python", "project")
    run(
        f"{sys.executable} -m pip install -q --no-index --no-deps --no-build-isolation -t site ./project"
    )
    assert Path("site/fx_pipelines/py.typed").exists()
    assert module_files("site") == module_files(ROOT / "pipelines/python")
    show = "import fx_pipelines; print('fx', fx_pipelines.__version__)"
    printed = run(
        f'{sys.executable} -c "{show}"', PYTHONPATH="site", FX_LIBRARY=os.environ["FX_LIBRARY"]
    )
    assert printed == fx("--version").stdout
