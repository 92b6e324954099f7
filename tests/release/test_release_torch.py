import pytest
from release.releases import RELEASES, cases_of

from support import require_module

require_module("torch")
CASES = {commit: cases_of(commit, pytorch=True) for commit in RELEASES}


@pytest.mark.parametrize(("commit", "name"), [(c, name) for c in CASES for name in CASES[c]])
def test_as_released(check, commit, name):
    check(commit, name, CASES[commit][name])
