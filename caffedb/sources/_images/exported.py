"""The targets of a pair that `export` wrote."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from caffedb._containers.base import Container
from caffedb._format.arrays import Array, Shape
from caffedb._image import codec
from caffedb._image import mask as masks
from caffedb._image.convert import ImageOptions
from caffedb._image.header import orientation_of
from caffedb._labels.exported import check_has_no_list, exported_in, files_of, vectors_in
from caffedb._labels.listing import Exported, LabelOptions, Listing
from caffedb._schema.image import Picture
from caffedb._util.digest import digest_of
from caffedb.errors import UsageError
from caffedb.sources._images.targets import Targets, vector_of


def check_is_no_exported_folder(root: Container) -> None:
    if exported_in(root):
        check_has_no_list(root)


def exported_targets(
    listing: Listing, labels: LabelOptions, pixels: ImageOptions
) -> Targets | None:
    root = listing.root
    if not (exported := exported_in(root)):
        return None
    if labels.classes and not exported.images_have_classes:
        raise UsageError(
            f"{root.name} is an exported pair whose images have no class names; build it "
            "without --classes, and give that to `caffedb copy --targets` afterwards"
        )
    unfit = UsageError(
        f"{root.name} is an exported pair; give --labels-out DB for its targets, "
        "or leave them out with --no-targets"
    )
    if exported.schema.target.is_picture:
        return Targets(
            exported.schema, _Maker(pixels, exported).make, unfit, files_of(listing, exported)
        )
    rows = vectors_in(listing, exported)
    return Targets(
        exported.schema, partial(vector_of, rows), unfit, digest=digest_of(rows.tobytes())
    )


@dataclass(frozen=True)
class _Maker:
    options: ImageOptions
    exported: Exported

    def make(self, position: int, data: bytes, image_file: bytes, size: Shape) -> Array:
        kind = self.exported.schema.kind
        assert isinstance(kind, Picture)
        header = self.options.checked_header(data)
        pixels = (
            masks.class_numbers(data, header)
            if kind.holds_classes
            else codec.decode(data, "native")
        )
        pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
        if orientation_of(image_file) != 1 or self.options.size_for(size) != size:
            turn = masks.turn_from_image(data, image_file)
            pixels = self.options.fitted_target(pixels, kind.padding, turn, size)
        target = codec.to_chw(pixels)
        return codec.red_for_blue(target) if self.exported.schema.channel_order == "rgb" else target
