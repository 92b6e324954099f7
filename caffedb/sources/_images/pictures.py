"""Pictures as the targets of a set of images, such as depth maps or sharper copies."""

from contextlib import suppress
from dataclasses import dataclass, replace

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
from caffedb.sources._images.targets import Targets, fit_of, lacks_labels_out


def open_pictures(
    images: Listing, files: Listing, pixels: ImageOptions, drawn_on: str | None
) -> Targets:
    """All get one form, which those from all over the set decide."""
    forms = {}
    for at in sampled(len(files)):
        with suppress(DataError):  # It is reported in its turn.
            forms[_Form.of(files.read(at), pixels)] = files.path(at)
    form = max(forms, key=lambda own: own.is_colour, default=_Form())
    order = (pixels.channel_order or "bgr") if form.is_colour else None
    schema = Schema(IMAGE, channel_order=order, kind_is_sure=True)
    reader = _PictureReader(pixels, schema, drawn_on, form, forms.get(form, ""))
    inputs, digest = [files.root.name, *files.root.files], digest_of((drawn_on, vars(form)))
    unfit = lacks_labels_out(images, files, IMAGE)
    return Targets(schema, reader.make, unfit, files, digest, inputs)


@dataclass(frozen=True)
class _Form:
    is_array: bool = False
    is_colour: bool = False
    """The channels of an array are not taken for colours."""
    is_deep: bool = False

    @classmethod
    def of(cls, data: bytes, pixels: ImageOptions) -> "_Form":
        if data.startswith(NPY_MAGIC):
            return cls(is_array=True, is_deep=_values(data).dtype != np.uint8)
        pixels.checked_header(data)
        native = codec.decode(data, "native")
        return cls(is_colour=native.ndim == 3, is_deep=native.dtype != np.uint8)

    def __str__(self) -> str:
        what = "an array" if self.is_array else "in colour" if self.is_colour else "gray"
        return f"{what}, with {'more than 8' if self.is_deep else '8'} bits"


@dataclass(frozen=True)
class _PictureReader:
    pixels: ImageOptions
    schema: Schema
    drawn_on: str | None
    form: _Form
    example: str
    """A file that has this form."""

    def make(self, _: int, data: bytes, image_file: bytes, size: Shape) -> Array | bytes:
        """A `Make`."""
        is_array = data.startswith(NPY_MAGIC)
        if is_array:
            target = _as_chw(_values(data), size)
        else:
            target = self.pixels.values_of(data, 3 if self.form.is_colour else None)
        self._check(_Form(is_array, len(target) == 3 and not is_array, target.dtype != np.uint8))
        fit = fit_of(self.pixels, image_file, size, data, target.shape[1:], self.drawn_on)
        # A file of three channels would be taken for colours, and be converted with them.
        encodes = self.pixels.encode and (len(target) == 1 or not is_array)
        if target.dtype != np.uint8 and not (encodes and target.dtype == np.uint16):
            value_warning(target)  # It refuses what float32 would change.
            target = target.astype(np.float32)
        target = IMAGE.fitted(target, fit, self.schema)
        if encodes:
            return self.pixels.without_loss(target, None if is_array or fit.moves else data)
        return target[::-1] if self.schema.channel_order == "rgb" else target

    def _check(self, form: _Form) -> None:
        """Their values would have two ranges, or their records two numbers of channels."""
        if replace(form, is_array=self.form.is_array) != self.form:
            raise DataError(f"it is {form}, but {self.example} is {self.form}; save all alike")


def _values(data: bytes) -> Array:
    array = npy_array(data)
    return array.astype(np.uint8) if array.dtype == np.bool_ else array


def _as_chw(array: Array, size: Shape) -> Array:
    """The image's size shows where an array has its channels."""
    if array.ndim == 2:
        return array[None]
    readings = [array, array.transpose(2, 0, 1)] if array.ndim == 3 else []
    fitting = [
        own for own in readings if any(IMAGE.multiple(own.shape[1:], s) for s in (size, size[::-1]))
    ]
    if len(fitting) != 1:
        raise DataError(
            f"it is {shape_text(array.shape)}, but the image is {shape_text(size)}; save it as HW, "
            f"or as HWC or CHW where the sizes show which, and {IMAGE.size_advice}"
        )
    return fitting[0]
