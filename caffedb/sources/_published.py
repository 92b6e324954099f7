"""Find one split of a published dataset, such as MNIST, in the folder or archive that has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from caffedb._files.archive import open_dataset
from caffedb._files.container import File, file_at
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError, NotFoundError, UsageError

_FOLDER_DEPTH, _ARCHIVE_DEPTH = 3, 100


@dataclass(frozen=True)
class Part:
    """A part is a file of images, with the dataset and the split that its name gives."""

    file: File
    folder: Path
    dataset: str
    """A word that tells the datasets in one folder apart."""
    split: str | None


def files_in(src: Path) -> list[File]:
    if (container := open_dataset(src)) is None:
        return [file_at(src)]
    return list(container.below(_ARCHIVE_DEPTH if container.files else _FOLDER_DEPTH))


def files_of_split(
    src: Path, files: list[File], parts: Sequence[Part], split: str | None, example: str
) -> list[File]:
    """Return the files of a split. `files` are all that `src` has, and `example` names a part."""
    wanted = split or "train"
    other_split = next((part.split for part in parts if part.split not in (None, wanted)), None)
    if [file.path for file in files] == [src]:
        if split and other_split:
            raise UsageError(f"{src} is the {other_split} split; give its folder to take {split}")
        return files
    if len(parts) == 1 and parts[0].file.container.files and not (split and other_split):
        return [parts[0].file]
    chosen = [part for part in parts if part.split == wanted]
    if not chosen:
        held = some_of([quoted(file.path.name) for file in files]) or "no files"
        remedy = "unpack any archive among them, or for image files use `caffedb build images`"
        if other_split:
            remedy = f"use {option('split', other_split)}"
        raise (NotFoundError if parts or src.is_dir() else DataError)(
            f"{src} has no {wanted} images, which are in files such as {example}, but "
            f"holds {held}; {remedy}"
        )
    chosen = [part for part in chosen if part.folder == src] or chosen
    datasets = {(part.folder, part.dataset): part.file.path for part in reversed(chosen)}
    if len(datasets) > 1:
        raise DataError(
            f"{src} holds several datasets ({some_of(sorted(datasets.values()))}); "
            f"{'' if src.is_dir() else 'unpack it, and '}give the folder or the file of just one"
        )
    return [part.file for part in chosen]
