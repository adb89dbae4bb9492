"""Runs fx, and reads and writes models without it."""

import contextlib
import fcntl
import json
import os
import pty
import resource
import struct
import subprocess
import termios
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
EXAMPLE = ROOT / "plans/templates/example"
FX = os.environ.get("FX", str(ROOT / "build/fx"))
IS_SANITIZED = bool(os.environ.get("FX_SANITIZE"))
CHUNK = 1 << 17

# NumPy lacks some of these. Their bits travel in an integer with the name as metadata.
DTYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "u2", "I16": "i2", "U32": "u4", "I32": "i4",
    "U64": "u8", "I64": "i8", "F16": "f2", "F32": "f4", "F64": "f8", "C64": "c8", "BF16": "u2",
    "F8_E5M2": "u1", "F8_E4M3": "u1", "F8_E8M0": "u1", "F8_E5M2FNUZ": "u1", "F8_E4M3FNUZ": "u1",
}  # fmt: skip


def dtype_named(name):
    return np.dtype(DTYPES[name], metadata={"name": name})


def dtype_name(dtype):
    if dtype.metadata:
        return dtype.metadata["name"]
    return next(name for name, code in DTYPES.items() if np.dtype(code) == dtype)


def fx(*args, status=0, env=None, **options):
    """Runs fx and checks its exit status; None accepts any."""
    options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("encoding", "utf-8")
    result = subprocess.run(
        [FX, *map(str, args)],
        stderr=subprocess.PIPE,
        env={**os.environ, **(env or {})},
        timeout=120,
        **options,
    )
    assert status is None or result.returncode == status, (result.stdout, result.stderr)
    return result


def fx_json(*args, **options):
    return json.loads(fx(*args, **options).stdout)


def fx_on_terminal(*args, typed=(), columns=80, env=None):
    """Returns the exit status and the screen. `typed` holds pairs of a prompt and its answer."""
    pid, master = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        os.execve(FX, [FX, *map(str, args)], {**os.environ, "TERM": "xterm", **(env or {})})
    screen, typed, seen = b"", list(typed), 0
    with contextlib.suppress(OSError):
        while piece := os.read(master, 4096):
            screen += piece
            if typed and typed[0][0].encode() in screen[seen:]:
                os.write(master, typed.pop(0)[1].encode())
                seen = len(screen)
    os.close(master)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), screen.decode().replace("\r\n", "\n")


def with_little_memory(mebibytes):
    """Options for fx() that make a larger need of memory a failure."""

    def confine():
        # A sanitizer reserves terabytes, so there its own limit on one allocation applies.
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)

    limit = f"{os.environ['ASAN_OPTIONS']}:max_allocation_size_mb={mebibytes}"
    return {"preexec_fn": confine, "env": {"ASAN_OPTIONS": limit}}


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(*args, saying, status=1, **options):
    """Checks for one clear error, and that no file was made or changed."""
    before = files_here()
    result = fx(*args, status=status, **options)
    assert result.stderr.count("fx: error:") == 1, result.stderr
    for words in [saying] if isinstance(saying, str) else saying:
        assert words in result.stderr
    assert "help:" in result.stderr
    assert files_here() == before
    return result


def write_safetensors(path, tensors, metadata=None):
    header, data = ({"__metadata__": metadata} if metadata else {}), bytearray()
    for name, array in tensors.items():
        header[name] = {
            "dtype": dtype_name(array.dtype),
            "shape": list(array.shape),
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return Path(path)


def read_safetensors(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(
            content[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]],
            dtype_named(entry["dtype"]),
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }


def load(path, *options):
    """The tensors of any model, as fx decodes them."""
    fx("model", "save", "-i", path, "-o", "loaded.safetensors", "--force", *options)
    return read_safetensors("loaded.safetensors")


def pack(tensors, spec, *options, to="packed.pbuf"):
    source = write_safetensors("source.safetensors", tensors)
    if "bits=0." in spec or "unbiased" in spec:
        options = ("--allow", "low-rate", *options)
    fx("model", "pack", "-i", source, "-o", to, "--pipeline", spec, "--force", *options)
    return Path(to)


def as_base(tensors):
    """The options that offer these tensors as a base."""
    return "--base", write_safetensors("old.safetensors", tensors)


def fingerprint_of(path, *options):
    return fx("model", "hash", path, *options).stdout.split()[0]


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1 << at % 8
    return bytes(changed)


def flip_the_middle_bit(path):
    content = Path(path).read_bytes()
    Path(path).write_bytes(flipped(content, len(content) // 2))


def assert_identical(got, want):
    assert sorted(got) == sorted(want)
    for name, array in want.items():
        assert dtype_name(got[name].dtype) == dtype_name(array.dtype), name
        assert got[name].shape == array.shape, name
        identical = got[name].tobytes() == array.tobytes()
        assert identical, name


def assert_same_on_any_machine(tensors, spec):
    """One thread in portable C, and several with this CPU's kernels, must write and read alike."""
    source, outputs = write_safetensors("source.safetensors", tensors), []
    for threads, cpu in (1, "portable"), (7, ""):
        common, env = ("--threads", threads, "--allow=low-rate", "--force", "-i"), {"FX_CPU": cpu}
        fx("model", "pack", *common, source, "-o", "packed.pbuf", "--pipeline", spec, env=env)
        fx("model", "save", *common, "packed.pbuf", "-o", "loaded.safetensors", env=env)
        outputs.append([Path(name).read_bytes() for name in ("packed.pbuf", "loaded.safetensors")])
    identical = outputs[0] == outputs[1]
    assert identical


def gaussian(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * 0.05, np.float32)


def small_model(seed=0):
    return {
        "conv.weight": gaussian(8, 3, 3, 3, seed=seed),
        "fc.weight": gaussian(40, 70, seed=seed + 100),
        "fc.bias": gaussian(40, seed=seed + 200),
    }


def twins():
    """Two models with one checksum. After these words of XXH3's secret, only a sum is hashed."""
    frozen, head = gaussian(4096), gaussian(2048, seed=1)
    frozen.view("u4")[[0, 16]] = 0x396CFEB8, 0x2C81017C
    other = frozen.copy()
    other[[1, 17]] = frozen[[17, 1]]
    return {"frozen": frozen, "head": head}, {"frozen": other, "head": head}


def every_dtype(count=60):
    random = np.random.default_rng(1)
    return {
        name: np.frombuffer(
            random.integers(0, 2 if name == "BOOL" else 256, count * np.dtype(code).itemsize, "u1"),
            dtype_named(name),
        ).reshape(3, -1)
        for name, code in DTYPES.items()
    }


def joined(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def bits_each(path, values):
    return 8 * path.stat().st_size / values.size


def snr_db(original, decoded):
    original = original.astype(np.float64)
    return 10 * np.log10(np.sum(original**2) / np.sum((original - decoded) ** 2))


def write_plan(pipeline=None, folder="."):
    """A plan with the three state files; `pipeline` is its section, in flow YAML."""
    paths = ", ".join(f"{name}_state_path: save/{name}.pbuf" for name in ("init", "best", "last"))
    text = f"aggregator:\n  settings: {{{paths}}}\n"
    if pipeline:
        text += f"compression_pipeline: {pipeline}\n"
    for name in ("plan", "save"):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
    Path(folder, "plan/plan.yaml").write_text(text)


def new_key(path="model.key"):
    fx("key", "generate", "-o", path)
    return path
