"""A lossy proto that is packed again keeps its values, or fx says that it does not."""

import numpy as np
import pytest

from support import (
    CHUNK,
    DATA,
    assert_identical,
    flipped,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    refused,
    write_plan,
)

V1 = DATA / "v1"
SECOND_PASS = "second lossy pass"
LOSSY = [
    "quantize:bits=2,exclude=m.head",
    "quantize:bits=4,unbiased=true,seed=5+zstd",
    "quantize:max_error=0.01",
    "kc:n_clusters=9",
    "stc:p_sparsity=0.4",
    "skc:p_sparsity=0.4,n_clusters=5",
    "eden:n_bits=2,dim_threshold=4000",
    "random-shift",
]


def model(size=CHUNK + 5000):
    return {"m.body": gaussian(size), "m.head": gaussian(30, 100, seed=1), "m.bias": gaussian(7)}


def repack(verb, *options, source="packed.pbuf", to="again.pbuf", **more):
    return fx("model", verb, "-i", source, "-o", to, "--force", *options, **more).stderr


@pytest.mark.parametrize("spec", LOSSY)
def test_the_same_stage_changes_no_value(spec):
    want = load(pack(model(), spec))
    for options in ("save",), ("pack", "--pipeline", spec.split(":")[0]):
        assert repack(*options) == ""
        assert_identical(load("again.pbuf"), want)

    edits = "--round", 7, "--strip-prefix", "m.", "--exclude", "bias"
    assert repack("pack", "--pipeline", spec.replace("=m.", "="), *edits) == ""
    assert_identical(load("again.pbuf"), {"body": want["m.body"], "head": want["m.head"]})
    assert {tensor.round_number for tensor in proto.read("again.pbuf").tensors} == {7}


def test_keys_and_later_stages_come_and_go_without_a_trace():
    pack(model(), LOSSY[0])
    new_key("a.key")
    new_key("b.key")
    source = "packed.pbuf"
    for spec, *options in [
        ("quantize+zstd+encrypted:key_file=a.key",),
        ("quantize:bits=2+encrypted:key_file=b.key", "--key-file", "a.key"),
        ("quantize", "--key-file", "b.key"),
    ]:
        assert SECOND_PASS not in repack("pack", "--pipeline", spec, *options, source=source)
        source = "again.pbuf"
    assert proto.read("again.pbuf") == proto.read("packed.pbuf")


def test_a_plan_with_the_same_settings_changes_no_value():
    want = load(pack(model(5000), "stc:p_sparsity=0.4"))
    write_plan({"template": "openfl.pipelines.STCPipeline", "settings": {"p_sparsity": 0.4}})
    assert SECOND_PASS not in repack("save")
    assert_identical(load("again.pbuf"), want)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("quantize:bits=8", "quantize:bits=2"),
        ("quantize:bits=8", "kc"),
        ("eden", "quantize:bits=2"),
        ("eden:n_bits=4", "eden:n_bits=2"),
        ("kc:n_clusters=9", "kc:n_clusters=3"),
        ("stc:p_sparsity=0.4", "stc:p_sparsity=0.1"),
        ("skc:p_sparsity=0.4", "skc:p_sparsity=0.1"),
    ],
)
def test_a_second_pass_is_made_and_announced(first, second):
    before = load(pack(model(5000), first))
    assert repack("pack", "--pipeline", second).count(SECOND_PASS) == 1
    assert not np.array_equal(load("again.pbuf")["m.body"], before["m.body"])


def test_a_cast_does_not_quantize_what_was_exact():
    pack(model(5000), LOSSY[0])
    assert SECOND_PASS in repack("save", "--dtype", "float16")
    assert np.array_equal(load("again.pbuf")["m.head"], model()["m.head"].astype(np.float16))


def test_damage_is_not_carried_over():
    damaged = proto.read(pack(model(5000), "quantize"))
    data = damaged.tensors[0].data_bytes
    damaged.tensors[0].data_bytes = flipped(data, len(data) // 2)
    proto.write("packed.pbuf", damaged)
    refused("model", "save", "-i", "packed.pbuf", "-o", "again.pbuf", saying="checksum")


def test_verify_says_what_it_cannot_check_in_a_federations_file():
    key = "--key-file", V1 / "shared.key", "--allow", "nan"
    path = V1 / "good-federation.pbuf"
    assert (
        "not checked: that the tensors belong together" in fx("model", "verify", path, *key).stdout
    )
    unchecked = fx_json("model", "verify", path, "--json", *key)["unchecked"]
    assert unchecked == ["names", "completeness", "round", "origin"]

    sealed = pack(model(5000), "zstd")
    assert "not checked" not in fx("model", "verify", sealed).stdout
    assert fx_json("model", "verify", sealed, "--json")["unchecked"] == []
