"""Read pictures that are the targets of images, such as depth maps or sharper copies."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import NPY_MAGIC, Array, Shape, npy_array, value_warning
from caffedb._image import codec
from caffedb._image.convert import ImageOptions
from caffedb._labels.listing import Listing
from caffedb._schema import IMAGE, Schema
from caffedb._schema.mask import sampled
from caffedb._util.digest import digest_of
from caffedb._util.wording import shape_text
from caffedb.errors import DataError
from caffedb.sources._images.targets import Targets, fit_of, labels_out_error


def open_pictures(
    images: Listing, files: Listing, converter: ImageOptions, drawn_on: str | None
) -> Targets:
    """Return targets that all have one form, which a sample from all over the set decides."""
    forms = {}
    for at in sampled(len(files)):
        with suppress(DataError):  # It is reported in its turn.
            forms[_Form.of(files.read(at), converter)] = files.path(at)
    form = max(forms, key=lambda form: form.is_colour, default=_Form())
    order = (converter.channel_order or "bgr") if form.is_colour else None
    schema = Schema(IMAGE, channel_order=order, kind_is_sure=True)
    reader = _PictureReader(converter, schema, drawn_on, form, forms.get(form, ""))
    digest = digest_of((drawn_on, vars(form)))
    return Targets(schema, reader.make, labels_out_error(images, files, IMAGE), files, digest)


@dataclass(frozen=True)
class _Form:
    is_array: bool = False
    is_colour: bool = False
    """Whether it is an image file in colour. An array's channels are not taken for colours."""
    is_deep: bool = False

    @classmethod
    def of(cls, data: bytes, converter: ImageOptions) -> "_Form":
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
    converter: ImageOptions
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
            return self.converter.without_loss(target, None if is_array or fit.moves else data)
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
    fitting = [chw for chw in readings if any(IMAGE.multiple(chw.shape[1:], s) for s in sizes)]
    if len(fitting) != 1:
        raise DataError(
            f"it is {shape_text(array.shape)}, but the image is {shape_text(size)}; save it as HW, "
            f"or as HWC or CHW where the sizes show which, and {IMAGE.size_advice}"
        )
    return fitting[0]
