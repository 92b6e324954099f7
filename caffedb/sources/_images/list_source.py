"""Records from a list, whose label columns may depend on whether there is a label database."""

from pathlib import Path

from caffedb._image.prepare import ImageOptions
from caffedb.errors import DataError
from caffedb.sources._images.list_file import Listings
from caffedb.sources._images.source import ImageFilesSource


class ListSource(ImageFilesSource):
    def __init__(
        self, listings: Listings, options: ImageOptions, skip_bad: bool, inputs: tuple[Path, ...]
    ) -> None:
        super().__init__(listings.without_labels_out, options, skip_bad, inputs)
        self._listings, self._chosen = listings, listings.without_labels_out

    def check_labels(self, *, has_labels_out: bool) -> None:
        listings = self._listings
        listing = listings.with_labels_out if has_labels_out else listings.without_labels_out
        if isinstance(listing, DataError):
            raise listing
        if not has_labels_out and len(listing.labels) > len(listing):
            raise DataError(
                f"{listing.place(0)}: several labels, which a Datum cannot hold; --labels-out DB "
                f"stores them as floats, and --label-column chooses among {listings.columns}"
            )
        if listing is not self._chosen:  # Not `_listing`, which `reopener` replaces.
            self._chosen = listing
            super().__init__(listing, self._options, self._skip_bad, self.info.inputs)
        super().check_labels(has_labels_out=has_labels_out)
