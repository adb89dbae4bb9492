"""OpenFL's own layouts, forward and backward."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    DATA,
    assert_identical,
    fx,
    gaussian,
    load,
    openfl,
    pack,
    proto,
    refused,
    small_model,
    snr_db,
    write_plan,
    write_safetensors,
)


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("openfl/good-*.pbuf")), ids=lambda path: path.stem
)
def test_files_that_openfl_wrote(path):
    openfl.assert_close_enough(load(path), openfl.expected(path), path.name)


def awkward_model():
    tensors = {
        f"n{size}": gaussian(size, seed=size)
        for size in (0, 1, 5, 7, 13, 99, 100, 101, 20000, CHUNK + 1)
    }
    keylike = np.float32([0, 1, 2, 2**23, 2**23 + 1, 2**23 + 257])
    return {**tensors, "scalar": gaussian(), "zeros": np.zeros((12, 12), "f4"), "keylike": keylike}


def replace_in_place(tensor, reverse):
    """Decodes a codebook as OpenFL does, in one order of the keys."""
    values = np.frombuffer(gzip.decompress(tensor.data_bytes), "f4").copy()
    for key, value in sorted(tensor.transformer_metadata[-2].int_to_float.items(), reverse=reverse):
        values[values == key] = value
    return values.reshape(tensor.transformer_metadata[0].int_list)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "spec", ["kc", "kc:n_clusters=256", "kc:n_clusters=1", "stc", "skc", "skc:p_sparsity=1"]
)
def test_codebooks_survive_replacement_in_any_order(spec, reverse):
    path = pack(awkward_model(), spec)
    assert_identical(
        load(path), {t.name: replace_in_place(t, reverse) for t in proto.read(path).tensors}
    )


@pytest.mark.parametrize("spec", openfl.SPECS)
def test_output_is_repeatable_and_recognised(spec):
    first = pack(awkward_model(), spec, "--threads", 1).read_bytes()
    assert pack(awkward_model(), spec, "--threads", 5).read_bytes() == first
    name, _, settings = spec.partition(":")
    write_plan(f"{{template: {name}, settings: {{{settings.replace('=', ': ')}}}}}")
    assert {n: a.shape for n, a in load("packed.pbuf", "--strict").items()} == {
        n: a.shape for n, a in awkward_model().items()
    }
    write_plan()
    assert f"packed with '{name}'" in fx("model", "save", "-i", "packed.pbuf").stderr


@pytest.mark.parametrize("name", ["eden", "random-shift"])
def test_the_seed_changes_the_output(name):
    assert (
        pack(small_model(), f"{name}:seed=1").read_bytes()
        != pack(small_model(), f"{name}:seed=2").read_bytes()
    )


@pytest.mark.parametrize("seed", range(5))
def test_kmeans_finds_the_best_clusters(seed):
    values = np.sort(np.random.default_rng(seed).standard_t(2, 14).astype("f4"))
    best = min(
        sum(np.var(part, dtype="f8") * len(part) for part in np.split(values, cuts))
        for cuts in itertools.combinations(range(1, len(values)), 3)
    )
    decoded = load(pack({"w": values}, "kc:n_clusters=4"))["w"]
    assert np.sum((decoded.astype("f8") - values) ** 2) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    ("spec", "least_db"),
    # Lloyd and Max's figures; EDEN's unbiased scale costs a little of that.
    [
        ("kc", 12.3),
        ("kc:n_clusters=16", 20.1),
        ("eden:n_bits=2", 8.7),
        ("eden:n_bits=4", 20.1),
        ("eden", 43.6),
    ],
)
def test_error_on_gaussian_values(spec, least_db, scale):
    values = gaussian(2 * CHUNK) * np.float32(scale)
    assert snr_db(values, load(pack({"w": values}, spec))["w"]) > least_db


def test_stc_keeps_the_signs_of_the_largest():
    values = gaussian(1005)
    kept = np.abs(values) >= np.sort(np.abs(values))[-101]
    want = np.sign(values) * kept * np.abs((values + 1e-7) * kept).mean()
    np.testing.assert_allclose(load(pack({"w": values}, "stc"))["w"], want, rtol=1e-6)


@pytest.mark.parametrize(("spec", "least_db"), [("eden:dim_threshold=1", 30), ("random-shift", 80)])
def test_every_size_comes_back(spec, least_db):
    tensors = {f"n{size}": gaussian(size, seed=size) + 1 for size in range(1, 70)}
    with np.errstate(divide="ignore"):
        assert (
            min(snr_db(tensors[name], got) for name, got in load(pack(tensors, spec)).items())
            > least_db
        )


def test_eden_compresses_a_tensor_of_exactly_the_threshold():
    model = proto.read(pack({"under": gaussian(99), "at": gaussian(100)}, "eden"))
    assert [bool(t.transformer_metadata[0].int_to_float) for t in model.tensors] == [False, True]


def test_eden_drops_the_padding_of_short_slices():
    """OpenFL cuts five values into slices of four and one, and pads each to eight."""
    four = proto.read(pack({"w": np.float32([1, 2, 3, 4])}, "eden:dim_threshold=1")).tensors[0]
    seed, _, scale, length = (four.transformer_metadata[0].int_to_float[key] for key in range(4))
    metadata = {
        "int_list": [5],
        "int_to_float": dict(enumerate([seed, 5, scale, length, 5 * scale, length])),
    }
    planes = bytes(byte for byte in four.data_bytes for _ in range(2))
    path = proto.write("five.pbuf", proto.add_tensor(proto.ModelProto(), "w", planes, [metadata]))
    np.testing.assert_allclose(load(path)["w"], [1, 2, 3, 4, 5], atol=0.2)


@pytest.mark.parametrize("spec", ["kc", "stc", "skc", "eden"])
def test_a_nan_is_refused(spec):
    values = gaussian(500)
    values[77] = np.nan
    source = write_safetensors("in.safetensors", {"w": values})
    refused(
        "model",
        "pack",
        "-i",
        source,
        "-o",
        "x.pbuf",
        "--pipeline",
        spec,
        saying="tensor 'w': value 77 is NaN",
    )


def test_a_custom_pipeline_with_a_known_layout_is_decoded_if_allowed():
    path = pack(small_model(), "kc")
    write_plan("{template: src.foo.Bar, settings: {anything: 1}}")
    fx("model", "save", "-i", path, "--allow", "custom-pipeline")
    refused("model", "pack", "-i", path, saying="src.foo.Bar")


def test_a_setting_that_openfl_ignores_is_ignored_with_a_warning():
    write_plan("{template: openfl.pipelines.kc_pipeline.KCPipeline, settings: {n_cluster: 2}}")
    result = fx("model", "pack", "-i", write_safetensors("in.safetensors", small_model()))
    assert "did you mean 'n_clusters'?" in result.stderr
    assert len(np.unique(load("init")["fc.weight"])) == 6


def masked(level, every=4):
    values = gaussian(4096)
    values[::every] = level
    return values


def packing(tensors, spec):
    source = write_safetensors("in.safetensors", tensors)
    return "model", "pack", "-i", source, "-o", "x.pbuf", "--pipeline", spec


FLOAT32_MIN = np.finfo("f4").min
VARIANCE = np.geomspace(1e-9, 10, 2048, dtype="f4")
LOSSY = ["eden", "kc", "stc", "skc", "random-shift"]


@pytest.mark.parametrize("bits", [1, 4, 8])
def test_eden_refuses_what_would_decode_to_infinities(bits):
    command = packing({"mask": masked(FLOAT32_MIN)}, f"eden:n_bits={bits}")
    refused(*command, saying=["tensor 'mask'", "infinities"])


def test_eden_takes_huge_values_that_do_decode():
    values = gaussian(4096) * np.float32(1e38)
    assert snr_db(values, load(pack({"w": values}, "eden"))["w"]) > 40


@pytest.mark.parametrize("spec", LOSSY[1:])
def test_the_greatest_values_stay_finite(spec):
    tensors = {"both": np.float32([1, -1] * 50) * FLOAT32_MIN}
    if spec == "kc":  # The sparse ones would erase the rest of a mask, and refuse.
        tensors["mask"] = masked(FLOAT32_MIN)
    assert all(np.isfinite(values).all() for values in load(pack(tensors, spec)).values())


@pytest.mark.parametrize(
    ("spec", "values", "saying"),
    [
        ("eden", masked(-1e4), "drown the rest"),
        ("eden", masked(-100, every=4096), "drown the rest"),
        ("kc:n_clusters=2", masked(-1e4), "drown the rest"),
        ("kc:n_clusters=256", masked(FLOAT32_MIN), "drown the rest"),
        ("stc", masked(-1e9), "drown the rest"),
        ("skc", masked(-1e9), "drown the rest"),
        ("eden", np.triu(np.full((64, 64), -1e9, "f4"), 1), "zeros are lost"),
    ],
)
def test_a_ruined_mask_is_refused(spec, values, saying):
    refused(*packing({"w": gaussian(4096), "x": values}, spec), saying=["tensor 'x'", saying])


@pytest.mark.parametrize("spec", [spec for spec in LOSSY if spec != "kc"])
@pytest.mark.parametrize("name", ["bn.running_var", "bn/moving_variance", "state.exp_avg_sq"])
def test_a_variance_may_not_lose_its_sign(spec, name):
    refused(*packing({name: VARIANCE}, spec), saying=[name, "negative or zero", "--pipeline"])


def test_indices_may_not_change():
    refused(*packing({"position_ids": np.arange(512)}, "kc"), saying="holds integers")


@pytest.mark.parametrize(
    ("spec", "values", "saying"),
    [
        ("eden", gaussian(4096) + np.float32(1000), "large offset"),
        ("kc", VARIANCE, "double or halve"),
        *((spec, VARIANCE, "negative or zero") for spec in LOSSY if spec != "kc"),
    ],
)
def test_a_weight_that_comes_out_badly_is_named(spec, values, saying):
    (warning,) = fx(*packing({"w": gaussian(4096), "x": values}, spec)).stderr.splitlines()
    assert "tensor 'x'" in warning and saying in warning


@pytest.mark.parametrize("spec", [*LOSSY, "eden:n_bits=1", "kc:n_clusters=256"])
def test_weights_get_no_warning(spec):
    tensors = {f"n{size}": gaussian(size, seed=size) for size in (1, 3, 10, 32, 128, 5000)}
    tensors["tails"] = np.random.default_rng(0).standard_t(3, 50000).astype("f4")
    tensors["zeros"] = np.zeros(200, "f4")
    assert fx(*packing(tensors, spec)).stderr == ""


@pytest.mark.parametrize("spec", ["eden", "kc", "random-shift"])
def test_a_norms_scale_that_survives_gets_no_warning(spec):
    assert fx(*packing({"gamma": gaussian(512) + 1, "ones": np.ones(512, "f4")}, spec)).stderr == ""


@pytest.mark.parametrize("spec", ["none", "random-shift", "zstd:narrow=true"])
def test_a_cast_that_packing_implies_may_not_overflow(spec):
    refused(*packing({"w": np.array([1, 1e300])}, spec), saying=["tensor 'w'", "become infinite"])
    assert load(pack({"w": np.array([1, -np.inf])}, spec))["w"][1] == -np.inf


def keyed_tensors():
    """Each has so few distinct values that a codebook keeps it exactly."""
    rng = np.random.default_rng(0)
    # Counts that grow as Fibonacci's numbers do need codes longer than deflate allows.
    skewed = np.repeat(np.arange(24), np.rint(1.62 ** np.arange(24)).astype(int))
    return {
        "six": rng.integers(0, 6, CHUNK + 1),
        "all": rng.integers(0, 256, 9000),
        "sparse": rng.integers(1, 3, 2 * CHUNK) * (rng.random(2 * CHUNK) < 0.05),
        "sparser": rng.integers(1, 3, 2 * CHUNK) * (rng.random(2 * CHUNK) < 0.002),
        "skewed": rng.permutation(skewed),
        "runs": np.repeat(np.arange(400) % 7, np.arange(400)),
        **{f"period{n}": np.tile(rng.integers(0, 16, n), 2) for n in (8191, 8192, 8193)},
        **{f"n{size}": rng.integers(0, 3, size) for size in range(1, 40)},
    }


def test_gzip_reads_the_keys_and_would_not_pack_them_much_better():
    tensors = {name: keys.astype("f4") - 1.5 for name, keys in keyed_tensors().items()}
    for tensor in proto.read(pack(tensors, "kc:n_clusters=256")).tensors:
        assert np.array_equal(replace_in_place(tensor, False), tensors[tensor.name])
        if tensor.name in ("six", "all", "sparse", "sparser", "skewed"):
            by_zlib = gzip.compress(gzip.decompress(tensor.data_bytes), 6)
            assert len(tensor.data_bytes) < 1.03 * len(by_zlib), tensor.name


def shifted_file(pairs, count=500):
    """A tensor of zeros from RandomShift, with its shifts in the given order."""
    shape = proto.add_tensor(proto.ModelProto(), "w", b"", [{"int_list": [count]}])
    entry = shape.tensors[0].transformer_metadata[0]
    first = b"".join(type(entry)(int_to_float={k: v}).SerializeToString() for k, v in pairs)

    def field(tag, content):
        return bytes([tag]) + proto.varint(len(content)) + content

    second = entry.SerializeToString()
    tensor = field(10, b"w") + field(50, first + second) + field(50, second)
    Path("shifted.pbuf").write_bytes(field(10, tensor + field(58, bytes(4 * count))))
    return "shifted.pbuf"


def test_shifts_come_in_any_order_and_the_last_of_a_key_stands():
    pairs = [(7, 99)] + [(key, -key) for key in np.random.default_rng(0).permutation(500).tolist()]
    want = {"w": np.arange(500, dtype="f4")}
    assert_identical(load(shifted_file(pairs)), want)
    fx("model", "pack", "-i", "shifted.pbuf", "-o", "again.pbuf", "--pipeline", "random-shift")
    shifts = proto.read("again.pbuf").tensors[0].transformer_metadata[0].int_to_float
    assert dict(shifts) == dict(pairs)


@pytest.mark.parametrize(
    ("last", "words"),
    [(0, "499 shifts are not one for each"), (500, "not the shift of"), (-1, "not the shift of")],
)
def test_shifts_are_checked_when_the_values_are_read(last, words):
    path = shifted_file([(key, 1) for key in [*range(499), last]])
    assert "random-shift" in fx("model", "inspect", path).stdout
    refused("model", "save", "-i", path, "-o", "out.safetensors", saying=words)
