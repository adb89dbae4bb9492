"""fx as a new user gets it: from the .deb, the tarball or a clone, used outside the checkout."""

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from support import EXAMPLE, ROOT
from support.packages import VERSION, module_files, unpack_tarball
from support.shell import BUILD, make_here, run

DEB = f"{BUILD}/fx_{VERSION}_*.deb"


def from_tarball(prefix):
    unpack_tarball()
    run(f"make -C source install PREFIX={prefix} CFLAGS=-O0 && rm -r source")


def from_deb(prefix):
    make_here("deb")
    depends = run(f"dpkg-deb --field {DEB} Depends")
    assert all(name in depends for name in ("libc6", "libsodium", "libyaml", "libzstd", "libzip"))
    run(f"dpkg-deb --extract {DEB} {prefix.parent}")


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
    for name in ("fx", "fx-pipelines"):
        assert run(f"{name} --version", **env).split()[1] == VERSION
        assert "BESIDE OPENFL" in run(f"man 1 {name}", **env)
        assert (
            (prefix / "share/bash-completion/completions" / name).read_text().endswith(f" {name}\n")
        )
    recorded = "import importlib.metadata as m; print(m.version('fx-pipelines'))"
    assert run(f'{sys.executable} -c "{recorded}"', **env) == f"{VERSION}\n"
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
    make_here(f"install {where}")
    assert sorted(os.listdir("opt/bin")) == ["fx-pipelines", "fxc"]
    assert Path("opt/share/man/man1/fxc.1").exists()
    assert Path("opt/share/bash-completion/completions/fxc").read_text().endswith(" fxc\n")
    installed = next(Path("opt").rglob("fx_pipelines")).parent
    assert module_files(installed) == module_files(ROOT / "pipelines/python")
    make_here(f"uninstall {where}")
    assert files_below(".") == []


OPENFLS_FX = "#!/usr/bin/python3\nfrom openfl.interface.cli import entry\n"


def files_below(folder):
    return [path for path in Path(folder).rglob("*") if not path.is_dir()]


def test_openfls_fx_is_neither_overwritten_nor_removed():
    theirs, where = Path("env/bin/fx"), f"PREFIX={Path('env').resolve()}"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(OPENFLS_FX)
    with pytest.raises(AssertionError, match="(?s)bin/fx' is another.*PROGRAM=fx-pipelines"):
        make_here(f"install {where}")
    assert files_below("env") == [theirs]

    make_here(f"install {where} PROGRAM=fx-pipelines")
    assert run("env/bin/fx-pipelines --version").split()[1] == VERSION
    make_here(f"uninstall {where}")
    assert files_below("env") == [theirs] and theirs.read_text() == OPENFLS_FX


def test_the_deb_refuses_to_overwrite_openfls_fx():
    make_here("deb")
    run(f"mkdir -p root/usr/bin && dpkg-deb --control {DEB} control")
    Path("root/usr/bin/fx").write_text(OPENFLS_FX)
    with pytest.raises(AssertionError, match="root/usr/bin/fx' is another program"):
        run("control/preinst install", DPKG_ROOT="root")
    shutil.copy(BUILD / "fx", "root/usr/bin/fx")
    run("control/preinst upgrade 1.0.0", DPKG_ROOT="root")
