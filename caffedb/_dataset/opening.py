"""Opens the dataset that an argument names, whether that is a path, several paths or a Reader."""

from collections.abc import Iterable

from caffedb._dataset.dataset import Dataset
from caffedb._util.files import StrPath
from caffedb.errors import UsageError


class DatasetHolder:
    """Holds an open dataset. It is the part of `Reader` that the layers below it know."""

    _open: Dataset | None

    @property
    def _data(self) -> Dataset:
        if self._open is None:
            raise UsageError("this Reader is closed")
        return self._open


Openable = StrPath | Iterable[StrPath] | DatasetHolder
