"""How --openfl reads the number of a release."""

import pytest

from support import EXAMPLE, fx

PLAN = EXAMPLE / "plan/plan.yaml"


@pytest.mark.parametrize("text", ["1.7", "v1.7", "1.7.1", "1.7.10"])
def test_a_release_may_have_a_prefix_or_a_patch(text):
    assert "for OpenFL 1.7" in fx("plan", "validate", PLAN, "--openfl", text).stdout


@pytest.mark.parametrize(
    ("text", "release"), [("1.10", "1.10"), ("v1.10.2", "1.10"), ("1.70", "1.70")]
)
def test_a_later_release_is_named_as_one(text, release):
    result = fx("plan", "validate", PLAN, "--openfl", text, status=2)
    assert f"OpenFL {release} is newer than this fx" in result.stderr


@pytest.mark.parametrize("text", ["1", "1.", "1.0", "1.4", "1.07", "1.7x", "2.7", "1.4294967303"])
def test_anything_else_is_refused(text):
    result = fx("plan", "validate", PLAN, "--openfl", text, status=2)
    assert f"--openfl cannot be '{text}'" in result.stderr
