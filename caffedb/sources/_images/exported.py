"""The targets of a pair that `export` wrote."""

from functools import partial

import numpy as np

from caffedb._containers.base import Container
from caffedb._format.arrays import Array, Shape
from caffedb._image import codec
from caffedb._image.convert import ImageOptions
from caffedb._image.header import pending_turn
from caffedb._image.mask import from_image
from caffedb._labels.exported import (
    CLASSES_NAME,
    DESCRIPTION_NAME,
    EXACT_CLASSES_NAME,
    LIST_NAME,
    exported_in,
    files_of,
    vectors_of,
)
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema import Schema
from caffedb._schema.image import Picture
from caffedb._util.digest import digest_of
from caffedb._util.wording import command
from caffedb.errors import UsageError
from caffedb.sources._images.targets import Targets, vector_of


def check_is_no_exported_folder(root: Container) -> None:
    """Without the list of an exported folder, `images` and `masks` would pass for classes."""
    if root.has_file(DESCRIPTION_NAME) and exported_in(root):
        names = next(filter(root.has_file, (EXACT_CLASSES_NAME, CLASSES_NAME)), None)
        classes = ["--classes", root.location(names)] if names else []
        options = command("--list", root.location(LIST_NAME), *classes)
        raise UsageError(f"{root.name} is an exported pair; build it with {options}")


def exported_targets(images: Listing, labels: LabelOptions, pixels: ImageOptions) -> Targets | None:
    """None unless `export` has described some."""
    root = images.root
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
    if (schema := exported.schema).target.is_picture:
        files = files_of(root, images.relative_paths(), exported.field)
        return Targets(schema, partial(_picture, schema, pixels), unfit, files)
    rows = vectors_of(images, exported, labels.encoding)
    return Targets(schema, partial(vector_of, rows), unfit, digest=digest_of(rows.tobytes()))


def _picture(
    schema: Schema, options: ImageOptions, _: int, data: bytes, image_file: bytes, size: Shape
) -> Array:
    """A `Make`. Its numbers are as they were stored, and it lies over the stored image."""
    kind = schema.target
    assert isinstance(kind, Picture)
    header, turn = options.checked_header(data), pending_turn(image_file)
    if kind.holds_classes:
        pixels, turn = from_image(data, header).numbers, turn if header.orientation == 1 else 1
    else:
        pixels = codec.decode(data, "native")
        pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    if turn != 1 or options.size_for(size) != size:
        pixels = options.fitted_target(pixels, kind.padding, turn, size)
    target = codec.to_chw(pixels)
    return codec.red_for_blue(target) if schema.channel_order == "rgb" else target
