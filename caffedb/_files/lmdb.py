"""Read an LMDB whose values are image files, as LSUN's and BasicSR's are."""

from pathlib import Path

from caffedb._files.container import IndexedContainer, check_size, row_names
from caffedb._image.header import starts_an_image
from caffedb._store.raw import RawValues
from caffedb._util.wording import escaped, located, quoted
from caffedb.datum import parse_datum
from caffedb.errors import DataError

_SAMPLED = 16


class ImageLmdb(IndexedContainer):
    """This container names each image by its key."""

    def __init__(self, name: str) -> None:
        self._values = values = RawValues(Path(name))
        if not len(values):
            raise DataError(f"{name} has no images, so there is nothing to build")
        sample = range(0, len(values), len(values) // _SAMPLED + 1)
        if not any(starts_an_image(values.value(position)) for position in sample):
            with located(f"{name}, key {quoted(values.key(0))}: expected an image file"):
                parse_datum(values.value(0))  # It names any other kind of value.
            raise DataError(
                f"{name} is a Caffe database, not an LMDB of image files; `caffedb copy` copies "
                "it, and `caffedb export` gives its images as files"
            )
        super().__init__(name, [str(values.path)], row_names(map(escaped, values.keys())))

    def read(self, path: str) -> bytes:
        check_size(self._values.size(number := self.position_of(path)))
        return self._values.value(number)

    def images_with_stem(self, stem: str) -> list[str]:
        """Return the key itself if it is there, since keys seldom have an extension."""
        return [stem] if self.has_file(stem) else super().images_with_stem(stem)
