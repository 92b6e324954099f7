"""A subfolder of image files for each class, as torchvision's ImageFolder reads."""

import re
import unicodedata
from pathlib import Path

from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.exported import CLASSES_NAME, EXACT_CLASSES_NAME, LIST_NAME
from caffedb._tools.export.folder import write_listed
from caffedb._tools.export.images import ImageFile, ImageFiles
from caffedb._tools.export.job import Export
from caffedb._util.wording import option, quoted, some_of, warn
from caffedb.errors import DataError

# ImageFolder skips a file with any other ending, without a word.
_ENDINGS = {
    "jpg": ("jpg", "jpeg"),
    "png": ("png",),
    "bmp": ("bmp",),
    "tif": ("tif", "tiff"),
    "webp": ("webp",),
    "pnm": ("ppm", "pgm"),
}
_UNSAFE = re.compile(
    r"""[<>:"/\\|?*] | \A[ .#] | [ .]\Z  # Some system refuses or hides these.
    | \A(?=(con|prn|aux|nul|com\d|lpt\d)(\.|\Z))  # Windows takes these for devices.""",
    re.IGNORECASE | re.VERBOSE,
)
_MOST_NAME_BYTES = 200


def write_by_class(job: Export, folder: Path) -> list[str]:
    if "float32" in job.contents.storage:
        raise DataError(
            f"{job.data.name} has float records, whose values ImageFolder would not keep; export "
            f"to a .npz file, or without {option('by_class', True)}"
        )
    files, folders, taken = ImageFiles(job, _ENDINGS), _class_folders(job), _Taken()
    _warn_of_changes(job, folders)
    for name in folders.values():
        (folder / name).mkdir(parents=True)

    def path_of(file: ImageFile) -> str:
        stem, ending = _original_name(file)
        return taken.claim(f"{folders[file.label]}/{stem}", file.position, f".{ending}")

    # These paths may hold spaces and commas, but no tab.
    return write_listed(job, files, folder, path_of, "\t")


class _Taken:
    """Paths that differ even where the file system ignores case and the form of accents."""

    def __init__(self, *paths: str) -> None:
        self._folded = set(paths)

    def claim(self, stem: str, number: int, ending: str = "") -> str:
        while (folded := unicodedata.normalize("NFC", stem + ending).casefold()) in self._folded:
            stem += f"_{number}"
        self._folded.add(folded)
        return stem + ending


def _class_folders(job: Export) -> dict[int, str]:
    """By label. A class without records gets none, since ImageFolder refuses an empty one."""
    names, labels = dict(enumerate(job.class_names or ())), sorted(job.contents.labels)
    digits = len(str(labels[-1]))  # Padded numbers sort as numbers do.
    taken = _Taken(LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME)
    return {
        label: taken.claim(_safe(names.get(label, "")) or f"{label:0{digits}d}", label)
        for label in labels
    }


def _warn_of_changes(job: Export, folders: dict[int, str]) -> None:
    renamed = [
        f"{quoted(name)} is {quoted(folders[label])}"
        for label, name in enumerate(job.class_names or ())
        if folders.get(label, name) != name
    ]
    if renamed:
        warn(f"{job.out}: not every class name can be a folder's, so {some_of(renamed, 3)}")
    moved = [
        f"{quoted(folders[label])} gets {place}, not {label}"
        for place, label in enumerate(sorted(folders, key=folders.__getitem__))
        if place != label
    ]
    if moved:
        warn(
            f"{job.out}: ImageFolder numbers the folders from 0 in the order of their names, so "
            f"its labels differ from the database's ({some_of(moved, 3, '; ')}); {LIST_NAME} has "
            "the database's"
        )


def _original_name(file: ImageFile) -> tuple[str, str]:
    """The stem and the ending. The original's ending stays only if it is true of the content."""
    name = re.split(r"[/\\]", file.name_in_key.decode(errors="surrogateescape"))[-1]
    stem, _, ending = name.rpartition(".") if IMAGE_SUFFIX.search(name) else (name, "", "")
    endings = _ENDINGS[file.suffix]
    if ending.lower() not in endings:
        ending = endings[0]
    return _safe(stem) or f"{file.position:08d}", ending


def _safe(name: str) -> str:
    visible = "".join(character if character.isprintable() else "_" for character in name)
    return _UNSAFE.sub("_", visible.encode()[:_MOST_NAME_BYTES].decode(errors="ignore"))
