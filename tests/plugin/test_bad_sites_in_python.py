"""What `average` and `report` do with bad sites."""

import numpy as np
import pytest

from fx_pipelines import InputError, average, report

RNG = np.random.default_rng(0)
BASE = {"w": RNG.normal(0, 0.05, 4096)}
SITES = {
    name: {"w": BASE["w"] + factor * RNG.normal(0, 0.001, 4096)}
    for name, factor in {"a": 1, "b": np.nan, "c": 1, "d": 1000, "e": 1}.items()
}


def test_the_error_names_all_and_has_the_report():
    with pytest.raises(InputError, match=r"'d' is far too large.*'b' has NaN|'b' has.*'d' is") as e:
        average(SITES, base=BASE)
    for found in e.value.report, report(SITES, base=BASE):
        assert [site.name for site in found.sites if site.refused] == ["b", "d"]
        assert "not-finite" in str(found) and "too-large" in str(found)


def test_skipping():
    with pytest.warns(Warning, match="so it is left out"):
        model, found = average(SITES, base=BASE, bad_sites="skip")
    assert [site.name for site in found.sites if site.skipped] == ["b", "d"]
    assert np.allclose(model["w"], np.mean([SITES[name]["w"] for name in "ace"], 0), 0, 1e-12)
