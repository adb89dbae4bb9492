"""The files that jobs read. Each is made from the model when some work first names it."""

import re
from pathlib import Path

from work import Command, Python

from support import EXAMPLE

MODEL = "m.safetensors"
SITES = A, B, C = [f"s{i}.safetensors" for i in range(3)]
ADAPTERS = [f"lora{i}" for i in range(3)]
UPLOADS = [f"masked{i}.pbuf" for i in range(3)]
OPENFL_PIPELINES = ["kc", "stc", "skc", "eden", "random-shift"]
ENCRYPTED = "encrypted:key_file=shared.key"


def script(text):
    return Command("true", before=text)


def written(call):
    return Python(f"import models; models.{call}")


def pack(source, spec, options="", to="o.pbuf", before=""):
    return Command(f"fx model pack -q -i {source} -o {to} --pipeline {spec} {options}", before)


def save(source, to="o.safetensors", options=""):
    return Command(f"fx model save -q -i {source} -o {to} {options}")


def masked_upload(site, to="o.pbuf", is_first=True):
    """A key masks each round once, so every run works on a copy of the ledger."""
    spec = f"masked:roster=roster,bits=2,key_file=site{site}.key,ledger={to}.used"
    own = f"--weight 100 --residual {to}.lost"
    if is_first:
        ledger = f"cp site{site}.key.used {to}.used"
        return pack(SITES[site], spec, f"--base {MODEL} --round 1 {own}", to, ledger)
    ledger = f"cp {UPLOADS[site]}.used {to}.used"
    return pack("tuned.safetensors", spec, f"--base sum.pbuf --round 2 {own}", to, ledger)


def history(rounds):
    return "; ".join(f"fx history add {SITES[i % 3]} --round {i}" for i in rounds)


RECIPES = {
    **{s: written(f"write_site('{MODEL}', '{s}', {i})") for i, s in enumerate(SITES)},
    **{a: written(f"write_adapter('{MODEL}', '{a}', {i})") for i, a in enumerate(ADAPTERS)},
    **{k: written(f"write_keras('{MODEL}', '{k}')") for k in ("m.keras", "m.h5")},
    "tuned.safetensors": written(f"write_site('{MODEL}', 'tuned.safetensors', 3, low_rank=True)"),
    "merged.safetensors": written(f"write_merged('{MODEL}', 'merged.safetensors')"),
    "m.pt": Python(f"torch.save(load_torch('{MODEL}'), 'm.pt')"),
    "old.pt": Python(
        f"torch.save(load_torch('{MODEL}'), 'old.pt', _use_new_zipfile_serialization=False)"
    ),
    "strided.pt": Python(
        "torch.save({k: x.T.contiguous().T if x.ndim == 2 else x for k, x in m}, 'strided.pt')",
        f"m = load_torch('{MODEL}').items()",
    ),
    "m.npz": Python(f"np.savez('m.npz', **load('{MODEL}'))"),
    "deflated.npz": Python(f"np.savez_compressed('deflated.npz', **load('{MODEL}'))"),
    "copy.safetensors": script(f"cp {MODEL} copy.safetensors"),
    "keras.safetensors": save("m.keras", "keras.safetensors"),
    "float8.safetensors": save(MODEL, "float8.safetensors", "--dtype float8_e4m3fn"),
    "folder": script(
        f"mkdir folder; echo {{}} >folder/config.json; fx model save -i {MODEL}"
        f" -o folder/model.safetensors --max-shard-size $(($(stat -c %s {MODEL}) / 4))"
    ),
    **{
        f"{p}.pbuf": pack(MODEL, p, to=f"{p}.pbuf") for p in ("zstd", "quantize", *OPENFL_PIPELINES)
    },
    "encrypted.pbuf": pack(MODEL, ENCRYPTED, to="encrypted.pbuf"),
    "exact.pbuf": pack(A, "zstd", f"--base {MODEL}", "exact.pbuf"),
    "factors.pbuf": pack(
        "tuned.safetensors", "quantize:bits=0.25", f"--base {MODEL}", "factors.pbuf"
    ),
    "first.lost": pack(B, "quantize:bits=1", f"--base {MODEL} --residual first.lost", "first.pbuf"),
    "shared.key": script("fx key generate -o shared.key"),
    "signing.key": script("fx key generate --sign -o signing.key"),
    "signed.safetensors": script(
        f"cp {MODEL} signed.safetensors; fx model sign signed.safetensors --sign-key signing.key"
    ),
    "roster": script(
        "for i in 0 1 2; do fx key generate --pair -o site$i.key; done; cat site?.key.pub >roster"
    ),
    **{name: masked_upload(i, name) for i, name in enumerate(UPLOADS)},
    "sum.pbuf": Command(f"fx model aggregate {' '.join(UPLOADS)} --base {MODEL} -o sum.pbuf"),
    "rounds7": script(f"{history(range(7))}; mv local_state rounds7"),
    "rounds8": script(f"cp -r rounds7 local_state; {history([7])}; mv local_state rounds8"),
    "example": script(f"cp -r '{EXAMPLE}' example"),
}


def make_inputs(work, making=None):
    for name in re.findall(r"[\w.-]+", f"{work.before} {work.text}"):
        if name in RECIPES and name != making and not Path(name).exists():
            make_inputs(RECIPES[name], name)
            RECIPES[name].cost()
