"""Finding MNIST's files by their names."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from caffedb._containers.archive import Archive
from caffedb._containers.base import File
from caffedb._containers.dataset import alone, holds_other_files, open_dataset
from caffedb._containers.folder import Folder
from caffedb._containers.members import refuse
from caffedb._labels.words import splits_in
from caffedb._util.wording import some_of
from caffedb.errors import DataError, NotFoundError, UsageError

_IDX_NAME = re.compile(r"(?i)(.*)(images|labels)(?:[-._]idx\d(?:[-._][a-z]+)?)?(?:\.gz)?")
_TABLE_NAME = re.compile(r"(?i)(.*)\.[ct]sv(?:\.gz)?")
_DEPTH = 3


class _Named:
    """A file, and what its name says that it holds."""

    def __init__(self, file: File) -> None:
        self.file, folder = file, file.path.parent
        self.prefix, self.role = _meaning(file.path)
        self.home = folder.parent if _meaning(folder)[0] == self.prefix else folder
        """Its folder, past one of its own name that unzipping made."""
        self.split = next((s for s in splits_in(self.prefix or "") if s in ("train", "test")), None)


def _meaning(path: Path) -> tuple[str | None, str | None]:
    if match := _IDX_NAME.fullmatch(path.name):
        return match[1].lower(), match[2].lower()
    match = _TABLE_NAME.fullmatch(path.name)
    return (match[1].lower(), "table") if match else (None, None)


def _in_role(files: Iterable[File], *roles: str) -> list[_Named]:
    """Images come before tables, and an unpacked copy before its gzipped twin."""
    found = [_Named(file) for file in files if _meaning(file.path)[1] in roles]
    return sorted(found, key=lambda own: (own.role, own.file.path.suffix == ".gz"))


def find_images(src: Path, split: str | None) -> File:
    """The IDX file of images or the table that `src` is or holds."""
    if (container := open_dataset(src, refuse)) is None:
        if split and (own := _Named(alone(src)).split) not in (None, split):
            raise UsageError(f"{src} is the {own} split; give its folder to take {split}")
        return alone(src)
    candidates = _in_role(container.below(_DEPTH), "images", "table")
    if isinstance(container, Archive):
        container.check_each_once()
        if not candidates:
            raise holds_other_files(container, "IDX files or a CSV file")
        if len(candidates) == 1 and not (split and candidates[0].split):
            return candidates[0].file
    return _choose(src, candidates, split or "train")


def _choose(src: Path, every: Sequence[_Named], split: str) -> File:
    found = [own for own in every if own.split == split]
    # A name such as training_log.csv gives way to one with the very word.
    words = {split, "t10k"}
    found = [own for own in found if words & {*re.split("[-._ ]", own.prefix or "")}] or found
    found = [own for own in found if own.role == "images"] or found  # Kaggle may ship both.
    found = [own for own in found if own.home == src] or found
    datasets = {(own.home, own.prefix): own.file.path for own in reversed(found)}
    remedy = "give the file" if src.is_dir() else "unpack it and give the file"
    if len(datasets) > 1:
        raise DataError(
            f"{src} holds several datasets ({some_of(sorted(datasets.values()))}); "
            f"{remedy} with the images that you want"
        )
    if not datasets:
        other = next((own for own in every if own.split), None)
        hint = f"for {other.file.path.name}, use --split {other.split}" if other else remedy
        example = "train" if split == "train" else "t10k"
        raise NotFoundError(
            f"{src} has no {split} images, such as {example}-images-idx3-ubyte.gz or "
            f"{split}.csv; {hint}"
        )
    return found[0].file


def find_labels(images: File) -> File:
    named, container = _Named(images), images.container
    if named.role:
        around = container if container.files else Folder(str(named.home))
        for own in _in_role(around.below(_DEPTH + 1 if container.files else 1), "labels"):
            if (own.home, own.prefix) == (named.home, named.prefix):
                return own.file
    raise NotFoundError(f"{images.path}: found no labels file beside it; name one with --labels")
