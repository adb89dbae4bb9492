"""Each job of fx, beside its nearest peer. Work writes only to o, o.* and the history."""

from typing import NamedTuple, Optional, Union

from inputs import (
    ADAPTERS,
    ENCRYPTED,
    MODEL,
    OPENFL_PIPELINES,
    SITES,
    UPLOADS,
    A,
    B,
    masked_upload,
    pack,
    save,
)
from work import Command, Python


class Job(NamedTuple):
    name: str
    ours: Union[Command, Python]
    peer_name: str
    peer: Union[Command, Python]
    goal: Optional[float] = None  # The ratio that a pretrained model should not exceed.


BASE, ONE_BIT = f"--base {MODEL}", "quantize:bits=1"
ARRAYS = f"m, s = load('{MODEL}'), load('{A}'); "
LOAD_SITES = f"[load(path) for path in {SITES}]"

CP = "cp", Command(f"cp --reflink=never {MODEL} o.bin")
B2SUM = "b2sum", Command(f"b2sum {MODEL}")
ZSTD = "pack zstd", pack(MODEL, "zstd")
QUANTIZE = "pack quantize", pack(MODEL, "quantize")
UNQUANTIZE = "save quantize", save("quantize.pbuf")
DIFFERENCE = "pack --base, 1 bit", pack(A, ONE_BIT, BASE)
FROM_BYTES = "safetensors", Python("x = from_bytes(b)", f"b = to_bytes(load('{MODEL}'))")


def formats():
    for source, peer, reader in [
        ("m.pt", "torch", "save_torch(torch.load({!r})"),
        ("old.pt", "torch", "save_torch(torch.load({!r})"),
        ("strided.pt", "torch", "save_torch({{k: x.contiguous() for k, x in torch.load({!r}).items()}}"),
        ("m.npz", "NumPy", "save(dict(np.load({!r}))"),
        ("deflated.npz", "NumPy", "save(dict(np.load({!r}))"),
        ("m.h5", "h5py", "save(load_h5({!r})"),
        ("m.keras", "h5py", "save(load_h5(zipfile.ZipFile({!r}).extract('model.weights.h5', 'o'))"),
    ]:  # fmt: skip
        yield f"save from {source}", save(source), peer, Python(reader.format(source) + ", 'o.st')")
    yield "save safetensors", save(MODEL), *CP
    yield "save from a folder", save("folder"), *CP
    yield "save --into a folder", save(MODEL, "o/", "--into folder"), *CP
    for to, peer, writer in [
        ("pt", "torch", f"torch.save(load_torch('{MODEL}'), 'o.pt')"),
        ("npz", "NumPy", f"np.savez('o.npz', **load('{MODEL}'))"),
    ]:
        yield f"save to .{to}", save(MODEL, f"o.{to}"), peer, Python(writer)
        yield f"save --into .{to}", save(MODEL, f"o.{to}", f"--into m.{to}"), peer, Python(writer)
    h5py = "h5py", Python(f"save_h5(load('{MODEL}'), 'o.h5')")
    yield "save --into .keras", save("keras.safetensors", "o.keras", "--into m.keras"), *h5py
    for name, source, dtype in [
        ("cast to float16", MODEL, "float16"),
        ("cast to bfloat16", MODEL, "bfloat16"),
        ("cast to float8", MODEL, "float8_e4m3fn"),
        ("cast float8 to bfloat16", "float8.safetensors", "bfloat16"),
    ]:
        cast = f"{{k: x.to(torch.{dtype}) for k, x in load_torch('{source}').items()}}"
        peer = Python(f"save_torch({cast}, 'o.st')")
        yield name, save(source, options=f"--dtype {dtype}"), "torch", peer, 1


def pipelines():
    yield "pack none", pack(MODEL, "none"), *CP
    yield *ZSTD, "zstd -3", Command(f"zstd -q -3 {MODEL} -o o.zst")
    unzstd = Command("zstd -q -d o.zst -o o.bin", f"zstd -q -3 {MODEL} -o o.zst")
    yield "save zstd", save("zstd.pbuf"), "zstd -d", unzstd
    age = Command(f"age -e -i o.key -o o.age {MODEL}", "age-keygen -o o.key")
    yield "pack encrypted", pack(MODEL, ENCRYPTED), "age", age
    unage = Command("age -d -i o.key -o o.bin o.age", f"{age.before}; {age.text}")
    yield "save encrypted", save("encrypted.pbuf", options="--key-file shared.key"), "age -d", unage
    yield *QUANTIZE, *CP
    yield *UNQUANTIZE, *CP
    yield "pack trellis", pack(MODEL, "quantize:bits=4,trellis=true"), *QUANTIZE
    merged = "the same in 32 tensors", pack("merged.safetensors", "quantize:bits=4")
    yield "pack quantize, 4 bits", pack(MODEL, "quantize:bits=4"), *merged, 2
    for name in OPENFL_PIPELINES:
        yield f"pack {name}", pack(MODEL, name), *QUANTIZE, 15 if name == "kc" else None
        yield f"save {name}", save(f"{name}.pbuf"), *UNQUANTIZE
    tune = f"fx model tune {MODEL}"
    yield "tune", Command(tune), *QUANTIZE
    yield "tune --min-snr", Command(f"{tune} --min-snr 30"), *QUANTIZE
    eighth = f"sh -c 'exec {tune} --max-size $(($(stat -c %s {MODEL}) / 8))'"
    yield "tune --max-size", Command(eighth), *QUANTIZE, 5
    yield "tune --base", Command(f"fx model tune {A} {BASE} --min-snr 5"), *DIFFERENCE


def differences():
    yield "pack --base, exact", pack(A, "zstd", BASE), *ZSTD
    yield "save --base, exact", save("exact.pbuf", options=BASE), "save zstd", save("zstd.pbuf")
    yield *DIFFERENCE, *QUANTIZE
    again = pack(A, ONE_BIT, f"{BASE} --residual o.lost", before="cp first.lost o.lost")
    yield "pack --residual", again, *DIFFERENCE, 2
    svd = Python(f"low_rank_factors(load_torch('{MODEL}'), load_torch('tuned.safetensors'))")
    low_rank = pack("tuned.safetensors", "quantize:bits=0.25", BASE)
    yield "pack --base, low rank", low_rank, "torch.svd_lowrank", svd
    yield "save --base, low rank", save("factors.pbuf", options=BASE), *UNQUANTIZE


def checks():
    plain = "inspect safetensors", Command(f"fx model inspect {MODEL}")
    for source in "m.pt", "deflated.npz", "m.keras", "m.h5", "folder", "random-shift.pbuf":
        yield f"inspect {source}", Command(f"fx model inspect {source}"), *plain
    statistics = Python(f"each(lambda xs: statistics(*xs), [load('{MODEL}')])")
    yield "inspect --stats", Command(f"fx model inspect --stats {MODEL}"), "NumPy", statistics
    errors = Python(f"each(errors, [load('{MODEL}'), load('{A}')])")
    yield "diff", Command(f"fx model diff {MODEL} {A} --min-snr=-1000"), "NumPy", errors
    twins = f"{MODEL} copy.safetensors"
    yield "diff, identical", Command(f"fx model diff {twins}"), "cmp", Command(f"cmp {twins}")
    yield "verify", Command("fx model verify zstd.pbuf"), *B2SUM
    yield "hash", Command(f"fx model hash {MODEL}"), *B2SUM
    sign = Command(
        "fx model sign o.safetensors --sign-key signing.key", f"ln {MODEL} o.safetensors"
    )
    yield "sign", sign, *B2SUM
    signer = Command("fx model verify signed.safetensors --signer signing.key.pub")
    yield "verify --signer", signer, *B2SUM
    pyyaml = "PyYAML", Python("yaml.safe_load(open('example/plan/plan.yaml'))")
    yield "plan validate", Command("fx plan validate example"), *pyyaml
    change = Command("fx plan set aggregator.settings.rounds_to_train 5 -p o", "cp -r example o")
    yield "plan set", change, *pyyaml


def aggregation():
    def aggregate(options, sites=SITES, to="o.safetensors"):
        return Command(f"fx model aggregate {' '.join(sites)} -o {to} {options}")

    def numpy(result):
        return "NumPy", Python(f"sites = {LOAD_SITES}; save({result}, 'o.st')")

    yield "aggregate", aggregate("-w 1,2,3"), *numpy("mean(sites)")
    clipped = numpy(f"clipped_mean(load('{MODEL}'), sites)")
    yield "aggregate --clip", aggregate(f"{BASE} --clip 1"), *clipped
    for method, function in [
        ("median", "lambda xs: np.median(xs, 0)"),
        ("trimmed-mean --trim 0.34", "lambda xs: np.sort(xs, 0)[1:-1].mean(0)"),
        ("geometric-median", "geometric_median"),
    ]:
        name = f"aggregate {method.split()[0]}"
        yield name, aggregate(f"--method {method}"), *numpy(f"each({function}, sites)")
    step = f"x, moments = adam(load('{MODEL}'), mean({LOAD_SITES}))"
    adam = "NumPy", Python(f"{step}; save(x, 'o.st'); save(moments, 'o.state')")
    yield "aggregate adam", aggregate(f"{BASE} --optimizer adam --state o.state"), *adam, 0.5
    adapters = f"[load(folder + '/adapter_model.safetensors') for folder in {ADAPTERS}]"
    merge = Python(f"save(merged_adapter({adapters}), 'o.st')")
    yield "aggregate adapters", aggregate("", ADAPTERS, "o/"), "NumPy", merge
    mask = "NumPy", Python(f"save(each(masked, [load('{A}'), load('{MODEL}')]), 'o.st')")
    yield "pack masked, first round", masked_upload(0), *mask
    yield "pack masked, later", masked_upload(0, is_first=False), *mask
    yield "aggregate masked", aggregate(BASE, UPLOADS, "o.pbuf"), *numpy("mean(sites)")


def history():
    first = "history add, first", Command(f"fx history add {MODEL} --round 0")
    yield *first, *ZSTD
    eighth = Command(f"fx history add {B} --round 7", "cp -r rounds7 local_state")
    yield "history add, eighth", eighth, *first, 1.5
    stored = "cp -rl rounds8 local_state"
    b2sum = Command("find rounds8/history -type f -exec b2sum {} +")
    yield "history verify", Command("fx history verify", stored), "b2sum", b2sum, 3
    yield "save @7", save("@7")._replace(before=stored), "save zstd", save("zstd.pbuf")


def python():
    load = "safetensors", Python(f"x = load('{MODEL}')")
    yield "load safetensors", Python(f"x = fx.load('{MODEL}')"), *load
    yield "load zstd", Python("x = fx.load('zstd.pbuf')"), *load
    yield "load .pt", Python("x = fx.load('m.pt')"), "torch", Python("x = torch.load('m.pt')")
    copy = Python("x = {k: x.copy() for k, x in m.items()}", ARRAYS)
    yield "Snapshot", Python("x = fx.Snapshot(m)", ARRAYS), "NumPy", copy
    for name, peer in ("Zstd", ZSTD), ("Quantize", QUANTIZE):
        made = ARRAYS + f"p = fx.{name}Pipeline(); "
        forward = "coded = [p.forward(x) for x in m.values()]"
        yield f"{name}Pipeline.forward", Python(forward, made), *peer
        backward = Python("x = [p.backward(*x) for x in coded]", made + forward)
        yield f"{name}Pipeline.backward", backward, *FROM_BYTES

    pair = ARRAYS + f"a, b = fx.Sender('{ONE_BIT}'), fx.Receiver('{ONE_BIT}'); "
    yield "Sender.send", Python("x = a.send(s, 1)", pair + "a.send(m, 0)"), *DIFFERENCE, 1.5
    sent = pair + "b.receive(a.send(m, 0)); x = a.send(s, 1)"
    yield "Receiver.receive", Python("b.receive(x)", sent), *FROM_BYTES
    ends = ARRAYS + f"hub, site = Hub('{ONE_BIT}'), Site('{ONE_BIT}', 'n'); "
    ends += "hub.publish(m, 0); site.accept(hub.download(site.version)); "
    yield "Hub.publish", Python("hub.publish(s, 1)", ends), *DIFFERENCE, 1.5
    published = ends + "hub.publish(s, 1); x = hub.download(site.version)"
    yield "Site.accept", Python("site.accept(x)", published), *FROM_BYTES
    upload = "x = site.upload(s, 0)"
    yield "Site.upload", Python(upload, ends), *DIFFERENCE
    yield "Hub.receive", Python("hub.receive(x, 0, 'n')", ends + upload), *FROM_BYTES

    spec = "masked:roster=roster,bits=2"
    ends = ARRAYS + f"import shutil; shutil.copy('site0.key.used', 'o.used'); hub = Hub('{spec}'); "
    ends += f"site = Site('{spec},key_file=site0.key,ledger=o.used', 'n'); "
    ends += "hub.publish(m, 0); site.accept(hub.download(site.version))"
    mask = Python("x = each(masked, [s, m])", ARRAYS)
    yield "Site.upload, masked", Python("x = site.upload(s, 0, weight=100)", ends), "NumPy", mask

    sites = ARRAYS + f"sites = {LOAD_SITES}"
    average = Python("x = fx.average(sites, [1, 2, 3])", sites)
    yield "average", average, "NumPy", Python("x = mean(sites)", sites)
    step = Python("x = fx.average(sites, [1, 2, 3], base=m, optimizer=fx.Optimizer('adam'))", sites)
    yield "average, adam", step, "NumPy", Python("x = adam(m, mean(sites))", sites)
    adapters = f"sites = [load(folder + '/adapter_model.safetensors') for folder in {ADAPTERS}]"
    merge = Python("x = merged_adapter(sites)", adapters)
    yield "average, adapters", Python("x = fx.average(sites)", adapters), "NumPy", merge
    yield "History.add", Python("fx.History('o', 'zstd').add(m, 0)", ARRAYS), *ZSTD


GROUPS = formats, pipelines, differences, checks, aggregation, history, python
JOBS = [Job(*row) for group in GROUPS for row in group()]
