"""Declare the options of a build, and of each source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

from caffedb._options import Options, choice, common, flag, number, path, python_only, text
from caffedb._util.checks import BACKENDS, MAX_PIXELS, MAX_SHARDS, Progress
from caffedb._util.files import StrPath

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from caffedb.reader import Database

LABEL_KINDS = ("vector", "keypoints", "mask", "image")
"""The names of the kinds of target that a label database can hold."""
BOX_FORMATS = ("voc", "coco", "yolo", "yolo-pose", "yolo-polygon", "ssd", "csv", "cvat", "labelme")
DRAWN_ON = ("upright", "stored")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BuildOptions(Options):
    title: ClassVar[str] = "Options of every build"

    shuffle: bool | None = flag(
        "Store the records in a random order, which depends only on `seed` and on their number. By "
        "default only class folders are shuffled, because they are sorted by class.",
        default=None,
    )
    seed: int = common.seed()
    limit: int | None = number("Take only this many records, after any shuffle.", least=1)
    mean_out: StrPath | None = path(
        "Also write the mean image to this file. It is a BlobProto, or a NumPy array if the name "
        "ends in .npy.",
        "FILE",
    )
    labels_out: StrPath | None = path(
        "Store the labels in this second database, under the same keys. All but whole numbers and "
        "boxes need it, because a Datum holds one integer label.",
        "DB",
    )
    labelmap_out: StrPath | None = path(
        "For boxes, also write the label map that SSD's nets need.", "FILE"
    )
    overwrite: bool = common.overwrite()
    append: bool = flag(
        "Add the records to an existing database. The old records keep their keys and bytes, and "
        "`shuffle` and `limit` apply to the new ones."
    )
    resume: bool = flag(
        "Continue a build that was stopped. The result is that of an unbroken build, and changed "
        "inputs or options are refused."
    )
    workers: int | None = number(
        "The number of threads. By default, image files are decoded on all cores. The records are "
        "the same for any number."
    )
    backend: str = choice(
        'Write "lmdb", or "leveldb", which needs the leveldb extra.', BACKENDS, "lmdb"
    )
    shards: int | None = number(
        "Divide the output into this many databases, which are read as one.",
        least=1,
        most=MAX_SHARDS,
    )
    ray: str | None = text(
        'Write each shard in a task on the Ray cluster at this address, such as "auto". It needs '
        "`shards`.",
        "ADDRESS",
    )
    progress: Progress | None = common.progress()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _PublishedOptions(Options):
    split: str | None = choice(
        'Take the "train" or the "test" set. A folder or an archive gives "train" by default.',
        ("train", "test"),
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MnistOptions(_PublishedOptions):
    labels: StrPath | None = path("The file of labels, if it cannot be found by its name.", "FILE")
    transpose: bool | None = flag(
        'Swap rows and columns. By default that is done if the file\'s name starts with "emnist", '
        "because EMNIST stores its images on their side.",
        default=None,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CifarOptions(_PublishedOptions):
    coarse: bool = flag("Label CIFAR-100 by its 20 superclasses.")


@dataclass(frozen=True, eq=False, repr=False)
class ArraysOptions(Options):
    labels: StrPath | ArrayLike | None = path(
        "The labels, if they are not in the .npz or HDF5 file of the images. Each is an integer, "
        "or with `labels_out` a float, a vector, keypoints, a mask or an image.",
        "FILE",
    )
    _: KW_ONLY
    no_labels: bool = flag("Take the images alone, and give each the label 0.")
    images_key: str | None = text(
        'The name of the images in a .npz or HDF5 file. In HDF5, the default is Caffe\'s "data".',
        "K",
    )
    labels_key: str | None = text(
        'The name of the labels in a .npz or HDF5 file. In HDF5, the default is Caffe\'s "label".',
        "K",
    )
    layout: str | None = choice(
        'Where the channels are, "chw" or "hwc", if the shape does not show it.', ("chw", "hwc")
    )
    shape: str | Sequence[int] | None = text(
        'The channels, height and width of each flat row, such as "128x1x1" for features or '
        '"1x28x28" for flattened images.',
        "CxHxW",
    )
    class_names: Iterable[str] | None = python_only(
        "The name of each label, from label 0 on, or of each column or point."
    )
    channel_order: str | None = choice(
        'Record that the images are "rgb" or "bgr". No image is converted.', common.ORDERS
    )
    target_kind: str | None = choice(
        'What the labels are, if their shape suggests another kind: "class", "vector", '
        '"mask", "image" or "keypoints", which are K x 2 or 2K numbers in pixels. Without '
        "such labels, it says what the images themselves are.",
        ("class", *LABEL_KINDS),
    )
    binary_masks: bool = flag(
        "If all the masks hold only 0 and 255, store them as 0 and 1, which is the default. "
        "Otherwise 255 means ignore, as -1 always does.",
        default=True,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SizeOptions(Options):
    title: ClassVar[str] = "Size"

    height: int | None = number("Resize to this height. It needs `width`.", metavar="H", least=1)
    width: int | None = number("Resize to this width. It needs `height`.", metavar="W", least=1)
    resize_mode: str = choice(
        'For an image of another aspect ratio, "squash" stretches it as Caffe does, "crop" '
        'takes its centre, and "pad" centres it on black.',
        ("squash", "crop", "pad"),
        "squash",
    )
    short_side: int | None = number(
        "Shrink larger images to this short side, and keep their aspect ratio.", least=1
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _StorageOptions(Options):
    """Builds and copies share these options."""

    title: ClassVar[str] = "Storage"

    gray: bool = flag("Store one channel.")
    channel_order: str | None = choice(
        'Store the pixels as "bgr" or "rgb". By default a build stores BGR, and a copy keeps '
        "the order. Encoded records are always BGR.",
        common.ORDERS,
    )
    quality: int | None = number(
        "Encode JPEGs with this quality, from 1 to 100. Without it, only those that change are "
        "encoded, with 95.",
        least=1,
        most=100,
    )
    bits: int | None = number(
        "How many bits the values of 16-bit files use, from 8 to 16. The top 8 of those are "
        "stored. Without it, a file that would come out nearly black is refused.",
        least=8,
        most=16,
    )
    alpha: str | None = choice(
        'Put transparent images on a "white" or "black" background, or "drop" their alpha '
        "channel. Without it, they are refused.",
        ("white", "black", "drop"),
    )
    max_pixels: int = number(
        "Refuse an image with more pixels, before it is decoded.", MAX_PIXELS, least=1, most=1 << 30
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PixelOptions(_StorageOptions):
    encode: str | None = choice(
        'Store image files instead of pixels, as "jpg" or "png". "keep" stores each file as '
        "it is if Caffe decodes it to the right pixels, and encodes it again otherwise.",
        ("keep", "jpg", "png"),
    )
    float: bool = flag("Store float32, which keeps the values of 16-bit images.")
    first_frame: bool = flag(
        "Store the first page of a TIFF that has several. Without it, such a file is refused."
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TargetOptions(Options):
    title: ClassVar[str] = "Masks and other pictures"

    masks: StrPath | None = path(
        "A folder or an archive that has each image's mask under the same path, with any "
        "extension. The masks go to `labels_out` as class numbers, which `classes` names if the "
        "images have no classes.",
        "DIR",
    )
    targets: StrPath | None = path(
        "The same for pictures, such as depth maps or sharper copies. A picture keeps its values "
        "whatever `gray`, `float` and `bits` say. It may be a .npy file, and may have a whole "
        "multiple of its image's size.",
        "DIR",
    )
    mask_suffix: str | None = text(
        'What the masks\' names end in, such as "_mask". It may include the extension. The masks '
        "may then lie among the images.",
        "S",
    )
    target_suffix: str | None = text('The same for pictures, such as "_depth".', "S")
    image_suffix: str | None = text(
        "What the images' names end in, and their targets' names do not.", "S"
    )
    mask_colors: StrPath | None = path(
        "Read the masks by their colours, from a table with a class name and its r, g and b in "
        "each row, or from CVAT's labelmap.txt.",
        "FILE",
    )
    binary_masks: bool | None = flag(
        "By default, masks that hold only 0 and 255 are stored as 0 and 1. Turn this on to do that "
        "to JPEGs and soft edges too, or off to keep the numbers, where 255 means ignore.",
        default=None,
    )
    drawn_on: str | None = choice(
        "Whether the targets or boxes of a photo with an EXIF rotation were drawn on the "
        '"upright" image or on the "stored" one, where no size shows that. YOLO\'s and Hugging '
        "Face's boxes are upright by default.",
        DRAWN_ON,
    )
    no_targets: bool = flag("Take only the images of a pair that caffedb exported.")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoxOptions(Options):
    title: ClassVar[str] = "Boxes"

    boxes: StrPath | None = path(
        "Store each image with its boxes, as SSD does. Give a folder or an archive of VOC, YOLO, "
        "SSD or labelme annotations. Or give one file, which then chooses the images: COCO's JSON, "
        "CVAT's XML, a CSV, JSON Lines, or the Parquet files of the images again. Label 0 is the "
        "background.",
        "PATH",
    )
    box_format: str | None = choice(
        'The format of the annotations. Only text files need it: "yolo" or "ssd", or '
        '"yolo-pose" or "yolo-polygon" where longer lines fit both. The others are "voc", '
        '"coco", "csv", "cvat" and "labelme".',
        BOX_FORMATS,
    )
    bbox: str | None = choice(
        'Whether a bbox is a corner and a size ("xywh"), as COCO\'s is, or two corners '
        '("xyxy"). Without it, boxes that fit only as corners are refused.',
        ("xywh", "xyxy"),
    )


@dataclass(frozen=True, eq=False, repr=False)
class ImagesOptions(TargetOptions, BoxOptions, SizeOptions, PixelOptions):
    title: ClassVar[str] = "Labels"

    list: StrPath | None = path(
        "A text, CSV or JSON Lines file with an image's path and its labels on each line. A label "
        "may be the path of a mask or of an annotation.",
        "FILE",
    )
    _: KW_ONLY
    list_encoding: str | None = common.list_encoding()
    path_column: str | int | None = text(
        "The column of the images in a list or a Parquet file, by name or by number from 1.", "C"
    )
    label_column: str | int | Sequence[str | int] | None = text(
        "The column of the labels, given in the same way. You may give several.", "C", multiple=True
    )
    classes: StrPath | Sequence[str] | None = path(
        "The class names in the order of their labels, from a file or a database. Any other class "
        "is refused, except that an append may add one to a database's.",
        "FILE",
    )
    no_labels: bool = flag("Take every image at any depth, and give it the label 0.")
    tags: str | None = text(
        "Each label cell has several tags, with this separator. They go to `labels_out` as a "
        "vector of 0 and 1, whose columns are the sorted tags, or `classes`.",
        "SEPARATOR",
    )
    one_hot: bool = flag("The table has a column for each class, with a single 1 in each row.")
    target_kind: str | None = choice(
        'What the list\'s labels are: plain numbers ("vector"), pairs of x and y in pixels '
        '("keypoints"), or files of masks ("mask") or of other pictures ("image").',
        LABEL_KINDS,
    )
    skip_bad: bool = flag("Leave out missing and damaged files, and report each.")
    progress: Progress | None = python_only(
        "A function that is called with the bytes of the list that have been read, and its size."
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _CopyStorageOptions(_StorageOptions):
    encode: str | None = choice(
        'Store the images as "jpg" or "png" files, or as "raw" pixels. By default each '
        "record is stored as it was.",
        ("jpg", "png", "raw"),
    )


@dataclass(frozen=True, eq=False, repr=False)
class CopyOptions(SizeOptions, _CopyStorageOptions):
    title: ClassVar[str] = "Classes and targets"

    relabel: ArrayLike | None = python_only(
        "A new label for each record. Targets that are the same classes change with them."
    )
    _: KW_ONLY
    classes: StrPath | Sequence[str] | None = path(
        "The class names in the order of their labels, from a file or a database. They name the "
        "labels of a database without names, and renumber those of one with names.",
        "FILE",
    )
    rename: Mapping[str | int, str | int] | None = text(
        "New names for some classes, which are given by name or by number. A class that gets the "
        "name of another is merged into it, and the later classes move up.",
        "OLD=NEW",
        multiple=True,
    )
    targets: Database | None = path(
        "The label database of each input, unless it was built with one. The targets go to "
        "`labels_out`, and are resized with their images.",
        "DB",
        multiple=True,
    )
    no_targets: bool = common.no_targets()
    target_kind: str | None = choice(
        'Record what the targets are, or without any what the database itself holds: "class", '
        '"vector", "keypoints", "mask" or "image".',
        ("class", *LABEL_KINDS),
    )
    stored_order: str | None = common.stored_order()
    drawn_on: str = choice(
        'Whether the boxes or targets of files with an EXIF rotation were drawn on the "upright" '
        'image, or on the "stored" pixels, which Caffe decodes.',
        DRAWN_ON,
        "stored",
    )
    list_encoding: str | None = common.list_encoding()
    skip_bad: bool = flag("Leave out damaged records, and report each.")
