"""What a case is, and how the values that two versions give for it are compared.

A case is a function that uses the public interface alone and returns what it saw. A release and
the working tree each run it in a folder of their own. If the case has a `store` step, the release
runs that for both, and the case is given the result, which has been through pickle.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import caffedb

INPUTS = Path("../../inputs")
"""Files made without caffedb."""
STORED = Path("../../stored/databases")
"""Databases and means that the release made."""


@dataclass(frozen=True)
class Case:
    use: Callable
    store: Callable | None = None
    needs: str | None = None

    def prepare(self):
        if self.store:
            Path("kept.pickle").write_bytes(pickle.dumps(self.store()))

    def run(self):
        if self.store:
            return self.use(pickle.loads(Path("kept.pickle").read_bytes()))
        return self.use()


class Cases(dict):
    def add(self, name, use, *arguments, store=None, needs=None):
        assert name not in self
        self[name] = Case(partial(use, *arguments), store, needs)

    def __call__(self, function):
        self.add(function.__name__, function)
        return function


class AtLeast(dict):
    """Later versions may add entries, as they may to a set."""


class AtMost(frozenset):
    """Later versions may drop members, but add none."""


@dataclass
class Roughly:
    """Later versions may round differently."""

    values: object


def assert_matches(actual, released, place):
    assert type(actual) is type(released), f"{place}: {actual!r}, but was {released!r}"
    if isinstance(released, Roughly):
        assert np.shape(actual.values) == np.shape(released.values), place
        np.testing.assert_allclose(actual.values, released.values, rtol=1e-9, err_msg=place)
    elif isinstance(released, np.ndarray):
        if _exactly(actual) != _exactly(released):
            np.testing.assert_array_equal(actual, released, err_msg=place, strict=True)
    elif isinstance(released, AtMost):
        assert actual <= released, f"{place} has gained {sorted(actual - released)}"
    elif isinstance(released, set):
        assert released <= actual, f"{place} has lost {sorted(released - actual)}"
    elif isinstance(released, dict):
        assert_matches(set(actual), set(released), place)
        if not isinstance(released, AtLeast):
            assert len(actual) == len(released), f"{place} has gained {set(actual) - set(released)}"
        for key, value in released.items():
            assert_matches(actual[key], value, f"{place}[{key!r}]")
    elif isinstance(released, list | tuple):
        assert len(actual) == len(released), f"{place}: {len(actual)} items, not {len(released)}"
        for number, pair in enumerate(zip(actual, released, strict=True)):
            assert_matches(*pair, f"{place}[{number}]")
    else:
        assert actual == released, f"{place}: {actual!r}, but was {released!r}"


def _exactly(array):
    return array.dtype, array.shape, array.tobytes()


def rows(items):
    """Records or batches as plain tuples, which unpickle whatever becomes of their classes."""
    return [tuple(item) for item in items]


def served(reader):
    return {
        "length": len(reader),
        "class_names": reader.class_names,
        "channel_order": reader.channel_order,
        "records": rows(reader),
    }


def contents(path):
    with caffedb.Reader(path, verify=True) as reader:
        return {
            **served(reader),
            "messages": [reader.datum(i).SerializeToString() for i in range(len(reader))],
            "shards": sorted(entry.name for entry in Path(path).iterdir() if entry.is_dir()),
            "is_lmdb": any(Path(path).rglob("data.mdb")),
        }


def reported(report):
    return report.count, [entry.path for entry in report.skipped], report.mean


def refusal(function, *arguments, **options):
    """The classes by which a program could catch the error, without its words."""
    try:
        function(*arguments, **options)
    except Exception as error:
        return {kind.__name__ for kind in type(error).__mro__}
    raise AssertionError(f"{function} took {arguments} and {options}")
