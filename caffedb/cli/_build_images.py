"""`caffedb build images`."""

from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._util.options import BOX_FORMATS, MAX_PIXELS
from caffedb.cli import _parameters
from caffedb.cli._build import build_and_report, take
from caffedb.cli._console import progress_bar
from caffedb.cli._parameters import PATH, POSITIVE, build_options, title


@click.command(cls=_parameters.Titled)
@click.argument("root", type=PATH)
@click.argument("db", type=PATH)
@title("Labels")
@click.option(
    "--list",
    "list_file",
    type=PATH,
    metavar="FILE",
    help="A text, CSV or JSON Lines file with an image's path and its labels on each line.",
)
@_parameters.list_encoding
@click.option(
    "--path-column",
    metavar="C",
    help="The list's or Parquet file's column of images, by heading or by number from 1.",
)
@click.option(
    "--label-column",
    metavar="C",
    multiple=True,
    help="The column of labels, named in the same way. Repeat it for several.",
)
@click.option(
    "--classes",
    type=PATH,
    metavar="FILE",
    help="A file of class names in the order of their labels, or a database that has them.",
)
@click.option(
    "--no-labels", is_flag=True, help="Take every image at any depth, and give it the label 0."
)
@click.option(
    "--tags",
    metavar="SEPARATOR",
    help="Each cell has several tags with this between them. They go to --labels-out as 0 and 1.",
)
@click.option(
    "--one-hot", is_flag=True, help="There is a column for each class, with one 1 in each row."
)
@_parameters.labels_out
@_parameters.no_targets
@click.option(
    "--target-kind",
    type=click.Choice(_parameters.LABEL_KINDS),
    help="What the list's labels are: plain numbers, pairs of x and y in pixels, or the files of "
    "masks or of other pictures.",
)
@title("Masks and other pictures")
@click.option(
    "--targets",
    type=PATH,
    metavar="DIR",
    help="A folder or archive with a picture for each image, such as its depth or a sharper copy. "
    "They go to --labels-out.",
)
@click.option(
    "--masks",
    type=PATH,
    metavar="DIR",
    help="A folder or archive with a mask for each image. They go to --labels-out.",
)
@click.option(
    "--mask-suffix",
    metavar="S",
    help="What the masks' names end in, such as _mask. They may then lie among the images.",
)
@click.option("--target-suffix", metavar="S", help="The same for pictures, such as _depth.")
@click.option(
    "--image-suffix", metavar="S", help="What the images' names end in, and their targets' do not."
)
@click.option(
    "--mask-colors",
    type=PATH,
    metavar="FILE",
    help="The masks are in colour. Each row of this table has a class name and its r, g, b.",
)
@click.option(
    "--binary-masks/--no-binary-masks",
    default=None,
    help="Store white as 1, also in JPEGs and with soft edges; or store the files' numbers as they "
    "are. By default, masks are made 0 and 1 if all hold only 0 and 255.",
)
@title("Boxes")
@click.option(
    "--boxes",
    type=PATH,
    metavar="PATH",
    help="A folder or archive of VOC, YOLO, SSD or labelme annotations; or one file: COCO's, "
    "CVAT's, a CSV or JSON Lines; or ROOT again, if it is Parquet.",
)
@click.option(
    "--box-format",
    type=click.Choice(BOX_FORMATS),
    help="The form of the annotations. Text files need it, since YOLO's and SSD's look alike.",
)
@click.option(
    "--bbox",
    type=click.Choice(["xywh", "xyxy"]),
    help="Whether a bbox is a corner and a size, as COCO's is, or two corners.",
)
@click.option(
    "--drawn-on",
    type=click.Choice(["upright", "stored"]),
    help="Whether boxes and targets were drawn after a photo's EXIF rotation, or before it.",
)
@click.option(
    "--labelmap-out",
    type=PATH,
    metavar="FILE",
    help="Also write the label map that SSD's nets need.",
)
@title("Size")
@_parameters.size
@title("Storage")
@_parameters.colours
@click.option("--float", is_flag=True, help="Store float32, which keeps 16-bit values.")
@click.option(
    "--bits",
    type=click.IntRange(8, 16),
    metavar="N",
    help="How many bits the values of 16-bit files use, such as 12. Their top 8 are stored.",
)
@_parameters.alpha
@click.option(
    "--first-frame", is_flag=True, help="Store the first page of a TIFF that has several."
)
@click.option(
    "--encode",
    type=click.Choice(["keep", "jpg", "png"]),
    help="Store image files instead of pixels. With keep, a file stays as it is if it can.",
)
@_parameters.quality
@title("Bad files")
@click.option(
    "--max-pixels",
    type=POSITIVE,
    default=MAX_PIXELS,
    metavar="N",
    help=f"Refuse an image with more pixels. The default is {MAX_PIXELS}.",
)
@click.option(
    "--skip-bad", is_flag=True, help="Leave out missing and damaged files, and name each."
)
@title("Options of every build")
@build_options
def images(root: Path, db: Path, list_file: Path | None, **options: Any) -> None:
    """Build from your own image files.

    ROOT is a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.
    DB is the new database.

    With --list, the list names the images under ROOT and gives their labels. Without it, each
    subfolder is a class, unless ROOT has labels of its own, as a Parquet file does.

    \b
    Example:
      caffedb build images photos train_lmdb --height 256 --width 256
      caffedb build images photos.zip train_lmdb --short-side 256 --encode jpg
      caffedb build images photos val_lmdb --list val.txt --classes classes.txt --encode keep
      caffedb build images train.parquet train_lmdb --label-column label --encode keep
      caffedb build images photos photos_lmdb --list tags.csv --tags ' ' --labels-out tags_lmdb
      caffedb build images scans images_lmdb --masks outlines --labels-out masks_lmdb
      caffedb build images rgb images_lmdb --targets depth --labels-out depth_lmdb --encode keep
      caffedb build images faces db --list xy.csv --target-kind keypoints --labels-out points_lmdb
      caffedb build images JPEGImages voc_lmdb --boxes Annotations --encode keep
    """
    own = take(
        options,
        "classes height width resize_mode gray channel_order float encode quality max_pixels "
        "alpha bits first_frame "
        "short_side skip_bad no_labels masks binary_masks list_encoding path_column label_column "
        "tags one_hot image_suffix mask_suffix mask_colors boxes box_format no_targets "
        "bbox drawn_on targets target_suffix target_kind",
    )
    with progress_bar("B") as progress:
        source = caffedb.sources.images(root, list_file, progress=progress, **own)
    build_and_report(source, db, options)
