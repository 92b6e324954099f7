"""Read back the targets of a pair that `export` wrote."""

from dataclasses import replace
from functools import partial

import numpy as np

from caffedb._files.base import Container
from caffedb._format.arrays import NPY_MAGIC, Array, Shape, npy_array
from caffedb._image import codec
from caffedb._image.convert import ImageOptions
from caffedb._image.header import pending_turn
from caffedb._image.mask import from_image
from caffedb._image.orientation import turn_for
from caffedb._image.resize import Fit
from caffedb._labels.exported import (
    CLASSES_NAME,
    DESCRIPTION_NAME,
    EXACT_CLASSES_NAME,
    LIST_NAME,
    Exported,
    exported_in,
    files_of,
    vectors_of,
)
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema.mask import sampled
from caffedb._util.digest import digest_of
from caffedb._util.wording import located, option
from caffedb.errors import UsageError
from caffedb.sources._images.targets import Targets, VectorReader


def refuse_exported_folder(root: Container) -> None:
    """Ask for an exported folder's list, without which `images` and `masks` pass for classes."""
    if root.has_file(DESCRIPTION_NAME) and exported_in(root):
        options = option("list", root.location(LIST_NAME))
        if names := [name for name in (EXACT_CLASSES_NAME, CLASSES_NAME) if root.has_file(name)]:
            options += f" {option('classes', root.location(names[0]))}"
        raise UsageError(f"{root.name} is an exported pair; build it with {options}")


def open_exported(images: Listing, labels: LabelOptions, converter: ImageOptions) -> Targets | None:
    """Return the targets that `export` has described in the root, or None if there are none."""
    root = images.root
    if not (exported := exported_in(root)):
        return None
    if labels.classes and not exported.images_have_classes:
        raise UsageError(
            f"{root.name} is an exported pair whose images have no class names; build it without "
            f"{option('classes')}, and give that to `caffedb copy --targets` afterwards"
        )
    error = UsageError(
        f"{root.name} is an exported pair; give {option('labels_out', 'DB')} for its targets, or "
        f"leave them out with {option('no_targets', True)}"
    )
    schema, kind = exported.schema, labels.kind or exported.schema.target
    if kind is not schema.target and (kind.is_picture or schema.target.is_picture):
        raise UsageError(
            f"{root.name} has {schema.target.plural}; leave out {option('target_kind')}"
        )
    if kind.is_picture:
        files = files_of(root, images.relative_paths(), exported.field)
        return Targets(schema, partial(_make_picture, exported, converter), error, files)
    rows = vectors_of(images, exported, labels.encoding)
    are_checked = kind is schema.target
    with located(root.name):
        if labels.kind:
            schema = replace(schema.as_kind(kind, None), kind_is_sure=True)
        if not are_checked:
            rows = kind.arranged(rows)
            kind.check_set(rows[at] for at in sampled(len(rows)))
    make = VectorReader(rows, schema, converter, "stored", are_checked).make
    return Targets(schema, make, error, digest=digest_of(rows.tobytes()))


def _make_picture(
    exported: Exported, converter: ImageOptions, _: int, data: bytes, image_file: bytes, size: Shape
) -> Array | bytes:
    """Return a mask or a picture with the values that it had. It lies over the stored image."""
    schema, kind, orientation = exported.schema, exported.schema.target, pending_turn(image_file)
    if data.startswith(NPY_MAGIC):
        target = np.atleast_3d(npy_array(data)).astype(exported.dtype)
    elif kind.holds_classes:
        header = converter.checked_header(data)
        target = from_image(data, header).numbers[None]
        orientation = orientation if header.orientation == 1 else 1
    else:
        converter.checked_header(data)
        target = codec.to_chw(codec.decode(data, "native"))
    encodes = converter.encode and exported.is_encoded and len(target) in (1, 3)
    target = target if encodes or target.dtype == np.uint8 else target.astype(np.float32)
    fit = Fit(converter, size, turn_for(orientation, size, target.shape[1:], "stored"))
    target = kind.fitted(target, fit, schema) if fit.moves else target
    if encodes:
        return converter.without_loss(target, None if fit.moves else data)
    return codec.red_for_blue(target) if schema.channel_order == "rgb" else target
