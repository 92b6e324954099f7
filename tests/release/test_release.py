"""Programs written against a release give the same values, and what they stored still opens."""

import pytest
from release.record import CASES


@pytest.mark.parametrize("name", CASES)
def test_as_released(check, name):
    check(name, CASES[name])
