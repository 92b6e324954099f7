import importlib

import pytest

from support import require_module

require_module("torch")
CASES = importlib.import_module("release.pytorch").CASES


@pytest.mark.parametrize("name", CASES)
def test_as_released(check, name):
    check(name, CASES[name])
