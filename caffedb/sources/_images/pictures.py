"""Read targets that keep their values: pictures such as depth maps, and what `export` wrote."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caffedb._files.container import Container
from caffedb._format.arrays import NPY_MAGIC, Array, Shape, npy_array, value_warning
from caffedb._image import codec
from caffedb._image.convert import Converter
from caffedb._image.header import pending_orientation
from caffedb._image.mask import from_image
from caffedb._image.orientation import orientation_for
from caffedb._image.resize import Fit
from caffedb._labels.exported import (
    CLASSES_NAME,
    DESCRIPTION_NAME,
    EXACT_CLASSES_NAME,
    LIST_NAME,
    TargetMetadata,
    list_target_files,
    read_target_metadata,
    read_target_vectors,
)
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._schema import IMAGE, Schema
from caffedb._schema.target import sample_positions
from caffedb._util.persistence import digest_of
from caffedb._util.wording import located, option, shape_text
from caffedb.errors import DataError, UsageError
from caffedb.sources._images.targets import Targets, VectorReader, fit_of, labels_out_error


def open_pictures(
    images: Listing, files: Listing, converter: Converter, drawn_on: str | None
) -> Targets:
    """Return targets that all have one form, which a sample from all over the set decides."""
    forms = {}
    for at in sample_positions(len(files)):
        with suppress(DataError):  # It is reported in its turn.
            forms[_Form.of(files.read(at), converter)] = files.path(at)
    form = max(forms, key=lambda form: form.is_colour, default=_Form())
    order = (converter.channel_order or "bgr") if form.is_colour else None
    schema = Schema(IMAGE, channel_order=order, kind_is_stated=True)
    reader = _PictureReader(converter, schema, drawn_on, form, forms.get(form, ""))
    digest = digest_of((drawn_on, vars(form)))
    return Targets(schema, reader.make, labels_out_error(images, files, IMAGE), files, digest)


@dataclass(frozen=True)
class _Form:
    """A form says how a picture is stored, which must be alike for the whole set."""

    is_array: bool = False
    is_colour: bool = False
    """Whether it is an image file in colour. An array's channels are not taken for colours."""
    is_deep: bool = False

    @classmethod
    def of(cls, data: bytes, converter: Converter) -> "_Form":
        if data.startswith(NPY_MAGIC):
            return cls(is_array=True, is_deep=_load_array(data).dtype != np.uint8)
        converter.checked_header(data)
        native = codec.decode(data, "native")
        return cls(is_colour=native.ndim == 3, is_deep=native.dtype != np.uint8)

    def __str__(self) -> str:
        colours = "in colour" if self.is_colour else "gray"
        bits = "more than 8" if self.is_deep else "8"
        return f"{'an array' if self.is_array else colours}, with {bits} bits"


@dataclass(frozen=True)
class _PictureReader:
    converter: Converter
    schema: Schema
    drawn_on: str | None
    form: _Form
    example: str
    """A file that has this form."""

    def make(self, _: int, data: bytes, image_file: bytes, size: Shape) -> Array | bytes:
        is_array = data.startswith(NPY_MAGIC)
        if is_array:
            target = _as_chw(_load_array(data), size)
        else:
            target = self.converter.decode_target(data, as_colour=self.form.is_colour)
        form = _Form(is_array, len(target) == 3 and not is_array, target.dtype != np.uint8)
        if (form.is_colour, form.is_deep) != (self.form.is_colour, self.form.is_deep):
            raise DataError(f"it is {form}, but {self.example} is {self.form}; save all alike")
        fit = fit_of(self.converter, image_file, size, data, target.shape[1:], self.drawn_on)
        # A file of three channels would be taken for colours, and be converted with them.
        encodes = self.converter.encode and (len(target) == 1 or not is_array)
        if target.dtype != np.uint8 and not (encodes and target.dtype == np.uint16):
            value_warning(target)  # It refuses what float32 would change.
            target = target.astype(np.float32)
        target = IMAGE.fitted(target, fit, self.schema)
        if encodes:
            return self.converter.encode_target(target, None if is_array or fit.moves else data)
        return target[::-1] if self.schema.channel_order == "rgb" else target


def _load_array(data: bytes) -> Array:
    array = npy_array(data)
    return array.astype(np.uint8) if array.dtype == np.bool_ else array


def _as_chw(array: Array, size: Shape) -> Array:
    """Return an array as CHW. The image's size shows where it has its channels."""
    if array.ndim == 2:
        return array[None]
    readings = [array, array.transpose(2, 0, 1)] if array.ndim == 3 else []
    sizes = size, size[::-1]
    fitting = [chw for chw in readings if any(IMAGE.scale_factor(chw.shape[1:], s) for s in sizes)]
    if len(fitting) != 1:
        raise DataError(
            f"it is {shape_text(array.shape)}, but the image is {shape_text(size)}; save it as HW, "
            f"or as HWC or CHW where the sizes show which, and {IMAGE.size_advice}"
        )
    return fitting[0]


# The targets of an exported pair.


def refuse_exported_folder(root: Container) -> None:
    """Ask for an exported folder's list, without which `images` and `masks` pass for classes."""
    if root.has_file(DESCRIPTION_NAME) and read_target_metadata(root):
        options = option("list", root.location(LIST_NAME))
        if names := [name for name in (EXACT_CLASSES_NAME, CLASSES_NAME) if root.has_file(name)]:
            options += f" {option('classes', root.location(names[0]))}"
        raise UsageError(f"{root.name} is an exported pair; build it with {options}")


def open_exported(
    images: Listing, labels: ResolvedImagesOptions, converter: Converter
) -> Targets | None:
    """Return the targets that `export` has described in the root, or None if there are none."""
    root = images.root
    if not (exported := read_target_metadata(root)):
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
        files = list_target_files(root, images.relative_paths(), exported.field)
        return Targets(schema, partial(_make_picture, exported, converter), error, files)
    rows = read_target_vectors(images, exported, labels.encoding)
    are_checked = kind is schema.target
    with located(root.name):
        if labels.kind:
            schema = replace(schema.as_kind(kind, None), kind_is_stated=True)
        if not are_checked:
            rows = kind.arrange(rows)
            kind.check_sample(rows[at] for at in sample_positions(len(rows)))
    make = VectorReader(rows, schema, converter, "stored", are_checked).make
    return Targets(schema, make, error, digest=digest_of(rows.tobytes()))


def _make_picture(
    exported: TargetMetadata,
    converter: Converter,
    _: int,
    data: bytes,
    image_file: bytes,
    size: Shape,
) -> Array | bytes:
    """Return a mask or a picture with the values that it had. It lies over the stored image."""
    schema, kind = exported.schema, exported.schema.target
    orientation = pending_orientation(image_file)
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
    fit = Fit(converter, size, orientation_for(orientation, size, target.shape[1:], "stored"))
    target = kind.fitted(target, fit, schema) if fit.moves else target
    if encodes:
        return converter.encode_target(target, None if fit.moves else data)
    return codec.red_for_blue(target) if schema.channel_order == "rgb" else target
