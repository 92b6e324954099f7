"""Users' own image files, by a list or by class subfolders."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from caffedb._util.files import StrPath
from caffedb._util.options import Progress, check_whole
from caffedb.sources._base import Source
from caffedb.sources._images.opening import open_images

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _ImageKeywords(TypedDict, total=False):
    classes: StrPath | Sequence[str] | None
    height: int | None
    width: int | None
    resize_mode: str
    short_side: int | None
    gray: bool
    channel_order: str | None
    float: bool
    bits: int | None
    alpha: str | None
    first_frame: bool
    encode: str | None
    quality: int | None
    max_pixels: int
    skip_bad: bool
    no_labels: bool
    tags: str | None
    one_hot: bool
    target_kind: str | None
    targets: StrPath | None
    target_suffix: str | None
    masks: StrPath | None
    image_suffix: str | None
    mask_suffix: str | None
    mask_colors: StrPath | None
    binary_masks: bool | None
    boxes: StrPath | None
    box_format: str | None
    bbox: str | None
    drawn_on: str | None
    no_targets: bool


def images(
    root: StrPath,
    list: StrPath | None = None,
    *,
    list_encoding: str | None = None,
    path_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    progress: Progress | None = None,
    **options: "Unpack[_ImageKeywords]",
) -> Source:
    """A source of image files. By default they are decoded and stored as BGR pixels.

    root: a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.
        Without `list`, each subfolder is a class, and the classes are numbered in sorted order. A
        root that has labels of its own, such as a Parquet file, gives those instead. A validation
        or test set takes its classes from the training set of the same form beside it.
    list: a text or CSV file in which each line has an image's path under `root`, and its labels. A
        label may be the path of a mask or of an annotation. It may also have a JSON object on each
        line, whose keys are then its headings. Missing files are reported at once, all together.
    list_encoding: the encoding of every text file that is not marked as Unicode.
    path_column: the column of the list or the Parquet file that gives the images, by its heading or
        by a number from 1. It is needed only if the choice is ambiguous.
    label_column: the column of labels, or several columns, named in the same way.
    progress: a function that is called with the bytes of the list that have been read, and its
        size.
    classes: the class names in the order of their labels, or a file of them. It may also be a
        database. A class that they lack is refused, but an append may add to a database's.
    height, width: resize each image to this size. Give both or neither.
    resize_mode: how an image of another aspect ratio is resized. "squash" (the default) stretches
        it as Caffe does, "crop" takes its centre, and "pad" centres it on black.
    short_side: shrink each image whose short side is longer than this, and keep its aspect ratio.
        Use it instead of `height` and `width`.
    gray: store one channel.
    float: store float32, which keeps the values of 16-bit images.
    bits: how many bits the values of 16-bit files use, from 8 to 16. The top 8 of those are stored.
        Without it or `float`, a file whose values would fit in 14 bits is refused.
    alpha: "white" or "black" puts transparent images on that background, and "drop" keeps the
        colours that lie under the transparency. Without it, they are refused.
    first_frame: store the first page of a TIFF that has several. Without it, they are refused.
    channel_order: the order in which pixels are stored, "bgr" (the default) or "rgb". Encoded
        records are always BGR.
    encode: store image files instead of pixels. "jpg" and "png" store that format. "keep" stores
        each file as it is if Caffe decodes it to the right pixels, and encodes it again otherwise.
    quality: the quality of the JPEGs that are encoded, from 1 to 100. The default is 95.
    max_pixels: refuse an image with more pixels, before it is decoded. The default is 250 million.
    skip_bad: leave out missing and damaged files, and list them in `Report.skipped`.
    no_labels: give every image the label 0. Images are then found at any depth, and a list needs
        only paths.
    tags: the text that separates several tags in a cell of the list or the Parquet file. The
        build's `labels_out` gets a vector of 0 and 1 for each image, whose columns are the sorted
        tags, or `classes`. An empty cell has no tags.
    one_hot: the list or the Parquet file has a column for each class, with exactly one 1 in each
        row. The headings name the classes.
    target_kind: what the build's `labels_out` gets. With "keypoints", the list's columns are pairs
        of x and y in pixels, which move with their image. A missing point is an empty cell or NaN.
        With "image", the files that the list names are pictures, and not masks. "vector" says that
        columns such as x1 and y1 are plain numbers, which stay as they are when their image moves.
    targets: a folder or an archive that has a picture for each image, which is found as a mask is.
        It keeps its colours and its values, may be a .npy file, and may have a whole multiple of
        its image's size. `encode` stores it as a file without loss.
    masks: a folder or an archive that has each image's mask under the same path, with any
        extension. The build's `labels_out` gets the masks as class numbers. `root` then needs no
        class subfolders, and without them `classes` names the masks' numbers.
    image_suffix, mask_suffix, target_suffix: what the names of the images, and of their masks or
        pictures, end in, such as "_mask" for `a_mask.png`. A suffix may include the file's ending.
        With one, they may lie among the images, and are looked for there unless a folder is given.
    mask_colors: a table with a class name and its red, green and blue in each row, or CVAT's
        labelmap.txt. The masks are then read by their colours.
    binary_masks: by default, a set of masks that hold only 0 and 255 is stored as 0 and 1. True
        does that to JPEGs and soft edges too. False keeps the files' numbers, where 255 means
        ignore.
    boxes: store each image with its boxes, as SSD does. It is a folder or an archive with a file
        for each image: Pascal VOC's XML, labelme's JSON, or YOLO's or SSD's text. Or it is one file
        for all, which then chooses the images: COCO's JSON, CVAT's XML, a CSV with a row for each
        box, or JSON Lines with a column `objects`. For Parquet files with that column, give their
        path again. Label 0 is the background, and `classes` names the others.
    box_format: "voc", "coco", "yolo", "ssd", "csv", "cvat" or "labelme". It is needed only for text
        files. "yolo-pose" and "yolo-polygon" say what YOLO's longer lines are, where they fit both.
    bbox: "xywh" if a `bbox` is a corner and a size, as COCO's is, or "xyxy" if it is two corners.
        Without it, boxes that fit only as corners are refused.
    drawn_on: whether the boxes or targets of a photo with an EXIF rotation were drawn on the
        "upright" image or on the "stored" one. It is needed where no size shows that. YOLO's and
        Hugging Face's boxes are taken as upright without it.
    no_targets: take only the images of a pair that `caffedb.export` wrote.

    The `**options` are the keywords from `classes` on.
    """
    given = () if label_column is None else label_column
    labels = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return open_images(
        root,
        None if list is None else Path(list),
        progress,
        list_encoding=list_encoding,
        path_column=None if path_column is None else _check_column("path_column", path_column),
        label_columns=tuple(_check_column("label_column", column) for column in labels),
        **options,
    )


def _check_column(option: str, column: str | int) -> str | int:
    return column if isinstance(column, str) else check_whole(option, column, least=1)
