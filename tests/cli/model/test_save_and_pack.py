"""The main job: the plan's pipeline, forward and backward."""

import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    EXAMPLE,
    assert_identical,
    assert_same_on_any_machine,
    every_dtype,
    fx,
    fx_on_terminal,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    read_safetensors,
    refused,
    small_model,
    snr_db,
    write_plan,
    write_safetensors,
)
from support.keys import key_if_needed

CHAIN = """{template: fx_pipelines.ChainPipeline, settings: {stages: [
    {template: zstd}, {template: fx_pipelines.EncryptedPipeline, settings: {key_file: model.key}}]}}"""
ENCRYPTED = "{template: encrypted, settings: {key_file: model.key}}"
OWN_SPECS = ["zstd", "quantize", "encrypted", "quantize:bits=4+zstd+encrypted"]


def test_example_workspace_saves_to_the_values_that_numpy_decodes():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    want = {}
    for tensor in proto.read("save/best.pbuf").tensors:
        codebook = tensor.transformer_metadata[0].int_to_float
        table = np.float32([codebook[key] for key in range(len(codebook))])
        keys = np.frombuffer(gzip.decompress(tensor.data_bytes), "f4").astype(int)
        want[tensor.name] = table[keys].reshape(tensor.transformer_metadata[0].int_list)
    assert_identical(load("best", "--strict"), want)

    result = fx("model", "save", "-i", "save/best.pbuf", "-o", "model.pt")
    assert 'torch.load("model.pt", weights_only=True))' in result.stdout
    assert result.stderr == ""
    assert zipfile.ZipFile("model.pt").testzip() is None


@pytest.mark.parametrize(
    "section",
    [
        None,
        "{template: NONE}",
        "{defaults: plan/defaults/compression_pipeline.yaml}",
        "{template: fx_pipelines.ZstdPipeline, settings: {level: 9}}",
        "{template: openfl.pipelines.no_compression_pipeline.NoCompressionPipeline}",
        ENCRYPTED,
        CHAIN,
    ],
)
def test_pack_and_save_follow_the_plan_from_any_folder_in_the_workspace(section, monkeypatch):
    write_plan(section)
    new_key()
    write_safetensors("in.safetensors", small_model())
    monkeypatch.chdir("save")
    fx("model", "pack", "-i", "../in.safetensors")
    assert_identical(load("init", "--strict"), small_model())
    assert_identical(load("init.pbuf", "--strict"), small_model())


def test_defaults_come_from_the_workspace_when_it_has_them():
    write_plan("{defaults: plan/defaults/compression_pipeline.yaml, settings: {bits: 2}}")
    Path("plan/defaults").mkdir()
    Path("plan/defaults/compression_pipeline.yaml").write_text(
        "template: quantize\nsettings: {bits: 6, min_size: 50}"
    )
    result = fx("model", "pack", "-i", write_safetensors("in.safetensors", small_model()))
    assert "quantize:bits=2,min_size=50" in result.stdout


def test_none_is_byte_for_byte_what_protobuf_writes():
    tensors = {
        **small_model(),
        "scalar": gaussian(),
        "empty": gaussian(0, 4),
        "größe/k:0": gaussian(CHUNK + 1),
        "": gaussian(2),
    }
    source = proto.write("in.pbuf", proto.plain_model(tensors, round_number=300))
    fx("model", "pack", "-i", source, "-o", "out.pbuf", "--pipeline", "none")
    assert Path("out.pbuf").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("spec", OWN_SPECS)
def test_protobuf_parses_the_output_and_may_write_it_again(spec):
    tensors = {**small_model(), "large": gaussian(2 * CHUNK + 5)}
    key = key_if_needed(spec, new_key())
    model = proto.read(pack(tensors, spec, "--round", 7, *key))
    assert [tensor.name for tensor in model.tensors] == list(tensors)
    assert {(t.round_number, t.lossless, *t.tags) for t in model.tensors} == {(7, True, "model")}
    assert_identical(load(proto.write("again.pbuf", model), *key), load("packed.pbuf", *key))


@pytest.mark.parametrize("spec", OWN_SPECS)
def test_every_dtype_and_the_order_of_tensors_survive(spec):
    key = key_if_needed(spec, new_key())
    got = load(pack(every_dtype(), spec, *key), *key)
    assert_identical(got, every_dtype())
    assert list(got) == list(every_dtype())


@pytest.mark.parametrize(
    "spec", ["none", "zstd", "quantize:bits=3", "quantize:max_error=1e-3,unbiased"]
)
def test_the_bytes_depend_on_neither_threads_nor_cpu(spec):
    sizes = [5, 3 * CHUNK + 77, 0, 2049] * 2
    tensors = {f"t{i}": gaussian(size, seed=i) for i, size in enumerate(sizes)}
    assert_same_on_any_machine(tensors, spec)


def test_quantize_leaves_small_and_excluded_tensors_exact():
    tensors = {
        "small": gaussian(1023),
        "edge": gaussian(1024),
        "a.norm": gaussian(5000),
        "b": gaussian(5000),
    }
    got = load(pack(tensors, "quantize:exclude=*.norm,exclude=b"))
    assert [name for name in tensors if not np.array_equal(got[name], tensors[name])] == ["edge"]
    assert snr_db(tensors["edge"], got["edge"]) > 38


def test_input_and_output_may_be_one_file():
    path = pack(small_model(), "none")
    fx("model", "pack", "-i", path, "-o", path, "--pipeline", "zstd", "--force")
    assert_identical(load(path), small_model())


def test_save_to_a_proto_packs_with_the_plan_or_else_as_the_input_was():
    fx("model", "save", "-i", pack(small_model(), "zstd:level=5"), "-o", "same.pbuf")
    assert Path("same.pbuf").read_bytes() == Path("packed.pbuf").read_bytes()
    write_plan("{template: quantize}")
    assert "(quantize," in fx("model", "save", "-i", "packed.pbuf", "-o", "other.pbuf").stdout


def test_the_file_has_the_last_word():
    pack(small_model(), "zstd")
    write_plan("{template: openfl.pipelines.KCPipeline}")
    save = ("model", "save", "-i", "packed.pbuf", "-o", "out.safetensors")
    refused(*save, "--strict", saying=["'kc'", "'zstd'"])
    assert (
        "warning: 'plan/plan.yaml' names the pipeline 'kc', but 'packed.pbuf' was packed with 'zstd'"
        in fx(*save).stderr
    )
    assert_identical(read_safetensors("out.safetensors"), small_model())


def test_openfl_spellings():
    write_plan()
    pack(small_model(), "none")
    fx(
        "-l",
        "info",
        "--no-warnings",
        "model",
        "save",
        "--input",
        "packed.pbuf",
        "--plan_config=plan/plan.yaml",
        "-c",
        "absent",
        "-d",
        "absent",
        "-f",
        "[1,28,28]",
    )
    assert zipfile.is_zipfile("output_model")
    assert fx("-v").stdout == fx("--version").stdout != ""


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("\n", 1)])
def test_an_existing_output_needs_force_or_a_yes(answer, status):
    save = ("model", "save", "-i", pack(small_model(), "none"), "-o", "out.pt")
    Path("out.pt").write_text("weeks of work")
    refused(*save, saying="--force")
    assert fx_on_terminal(*save, typed=[("[y/N]", answer)])[0] == status
    assert zipfile.is_zipfile("out.pt") == (status == 0)


SAVE = ("model", "save", "-i", "in.pbuf", "-o", "out.pt", "--force")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(99)), "not a model"),
        (lambda path: (path.unlink(), path.mkdir()), "folder"),
    ],
)
@pytest.mark.parametrize("spec", ["none", "zstd"])
def test_a_bad_model_leaves_the_output_alone(spec, damage, words):
    damage(pack(small_model(), spec, to="in.pbuf"))
    Path("out.pt").write_text("weeks of work")
    refused(*SAVE, saying=["in.pbuf", words])


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{template: [", ["plan/plan.yaml:4:1", "invalid YAML"]),
        ("{template: zsdt}", ["plan/plan.yaml:3:34", "did you mean 'zstd'?"]),
        ("{template: openfl.pipelines.KCPipline}", ["did you mean 'openfl.pipelines.KCPipeline'?"]),
        ("{template: quantize, settings: {bit: 4}}", ["did you mean 'bits'?"]),
        ("{template: quantize, settings: {bits: 40}}", ["from 0.05 to 16"]),
        ("{template: quantize, settings: {bits: [4]}}", ["cannot be a list"]),
        ("{template: chain, settings: {stages: []}}", ["no stages"]),
        (
            "{template: chain, settings: {stages: [{template: encrypted}, {template: zstd}]}}",
            ["cannot come after"],
        ),
        ("{settings: {bits: 4}}", ["no 'template'"]),
        ("zstd", ["must be a mapping"]),
        (ENCRYPTED, ["is not encrypted"]),
    ],
)
def test_a_bad_plan_is_refused(section, words):
    pack(small_model(), "none", to="in.pbuf")
    write_plan(section)
    refused(*SAVE, saying=words)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("modle save", "did you mean 'fx model'?"),
        ("model svae", "did you mean 'fx model save'?"),
        ("save", "did you mean 'fx model save'?"),
        ("model save", "--input"),
        ("model save -i", "needs a value"),
        ("model save -i x --forse", "did you mean '--force'?"),
        ("model save -i x y", "unexpected argument 'y'"),
        ("model save -i x -o model.onnx", "unknown extension"),
        ("model save -i x --threads 0", "--threads"),
        ("model pack -i x --pipeline quantise", "did you mean 'quantize'?"),
        ("model pack -i x --pipeline zstd+quantize", "cannot come after"),
        ("model pack -i x --pipeline zstd+zstd", "twice"),
        ("model pack -i x --pipeline kc+encrypted", "cannot be part of a chain"),
        ("model pack -i x --pipeline quantize:bits=4,max_error=1", "both"),
        ("model pack -i x --pipeline quantize:bits=nan", "must be a number"),
        ("model pack -i x -o y.pt", "fx model save"),
    ],
)
def test_bad_usage(args, words):
    refused(*args.split(), saying=words, status=2)


def test_a_value_that_a_pack_reads_twice_counts_once_among_those_cast():
    np.savez("in.npz", w=np.arange(CHUNK + 9, dtype="f4") * 2**-20 + np.float32(1 + 2**-23))
    options = ("--dtype", "bfloat16", "--pipeline", "quantize:bits=4")
    warning = fx("model", "pack", "-i", "in.npz", "-o", "out.pbuf", *options).stderr
    assert f"changed {CHUNK + 9} of {CHUNK + 9} values" in warning
