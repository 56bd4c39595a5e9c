"""Every recorded name, parameter, option, flag and key still works. Additions are free."""

import pytest

from pins import recorded, surface

FULL = ("module tfshard.torch", "module tfshard.ray")


@pytest.mark.parametrize(
    "part", [pytest.param(p, marks=[pytest.mark.full] * (p in FULL)) for p in surface.PARTS]
)
def test_nothing_is_lost_or_changed(part):
    pinned = {k: v for k, v in recorded.load("surface").items() if k.startswith(f"{part}: ")}
    found = {f"{part}: {key}": value for key, value in surface.PARTS[part]().items()}
    assert pinned
    assert {key: found.get(key) for key in pinned} == pinned
    assert f"{part}: no_such_option" not in found
    # A new parameter of an old function must have a default.
    required = (key for key, value in found.items() if value.endswith("required"))
    old = {key.partition("(")[0] for key in pinned}
    assert not [key for key in required if key not in pinned and key.partition("(")[0] in old]
