"""Programs written against a release give the same values, and what they stored still opens."""

import pytest
from release.releases import RELEASES, cases_of

CASES = {commit: cases_of(commit) for commit in RELEASES}


@pytest.mark.parametrize(("commit", "name"), [(c, name) for c in CASES for name in CASES[c]])
def test_as_released(check, commit, name):
    check(commit, name, CASES[commit][name])
