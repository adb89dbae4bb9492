"""Programs built against this or a later fx.h, on today's library."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import InputError, _library
from support import ROOT, new_key, pack

INCLUDE = Path(os.environ["FX_LIBRARY"]).parent / "include"


def build(include):
    library = Path(os.environ["FX_LIBRARY"])
    sanitize = os.environ.get("FX_SANITIZE")
    flags = ["-Wall", "-Wextra", "-Werror", *([f"-fsanitize={sanitize}"] if sanitize else [])]
    source = ROOT / "tests/plugin/caller.c"
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", *flags, f"-I{include}", source, *link, "-o", "caller"], check=True)


def later_header():
    text = (INCLUDE / "fx.h").read_text()
    Path("later/pipelines/api").mkdir(parents=True)
    Path("later/pipelines/api/fx.h").write_text(
        text.replace("} fx_options;", "void *more; } fx_options;")
    )
    return "later"


@pytest.mark.parametrize("header", ["today", "later"])
def test_a_program_runs(header):
    key = new_key()
    model = pack({"w": np.arange(100, dtype=np.float32)}, f"encrypted:key_file={key}")
    build(ROOT if header == "today" else later_header())
    printed = subprocess.check_output(["./caller", model, key], text=True)
    assert printed == "w float32 400 same\n"


@pytest.mark.parametrize(
    ("extra", "message"), [(8, "an option is set that libfx"), (-1024, "options of 0 bytes")]
)
def test_options_that_cannot_be_honoured_are_refused(extra, message):
    known = ctypes.sizeof(_library.Options)
    size, pipe = ctypes.c_size_t(max(known + extra, 0)), ctypes.c_void_p(1)
    options = bytes(known + 7) + b"\1"
    with pytest.raises(InputError, match=message):
        _library.call(_library.lib.fx_pipe_new_sized, size, ctypes.byref(pipe), b"zstd", options)
    assert not pipe
