"""CIFAR-10 and CIFAR-100: finding the batches and the class names."""

import io
import mmap
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from caffedb._files import StrPath, is_hidden, map_file, reading, visible_files
from caffedb._messages import located, some_of, warn
from caffedb._options import check_choice
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._cifar_batch import SHAPE, parse_batch
from caffedb.sources._class_names import parse_class_names
from caffedb.sources._packed import PackedSource, Rows
from caffedb.sources._pickles import as_text, load_dict
from caffedb.sources._source import About, Source, block_size_for, identity_of
from caffedb.sources._text import stream_lines
from caffedb.sources._unpacking import GZIP_MAGIC

_Files = dict[PurePath, Callable[[], bytes | mmap.mmap]]

_BATCHES = {
    (10, "train"): [f"data_batch_{number}" for number in range(1, 6)],
    (10, "test"): ["test_batch"],
    (100, "train"): ["train"],
    (100, "test"): ["test"],
}
_KINDS = {
    name + end: kind for kind, names in _BATCHES.items() for name in names for end in (".bin", "")
}
# For each number of classes: the binary version's file, and the python version's with its key.
_NAME_FILES = {
    10: ("batches.meta.txt", "batches.meta", "label_names"),
    20: ("coarse_label_names.txt", "meta", "coarse_label_names"),
    100: ("fine_label_names.txt", "meta", "fine_label_names"),
}


def cifar(src: StrPath, *, split: str | None = None, coarse: bool = False) -> Source:
    """CIFAR-10 or CIFAR-100, binary or python: a folder, one batch file, or the .tar.gz.

    `split` is "train" (the default for a folder or archive) or "test". `coarse` takes the 20
    superclasses of CIFAR-100. Records are RGB. Nothing in a pickle is ever run.
    """
    check_choice("split", split, (None, "train", "test"))
    return open_cifar(Path(src), split, coarse=coarse, on_missing=warn)


def open_cifar(
    src: Path, split: str | None, *, coarse: bool, on_missing: Callable[[str], None]
) -> Source:
    files, archive = _gather(src, split or "train")
    if src in files:
        batches: list[PurePath] = [src]
        named_split = _KINDS.get(src.name, (None, split))[1]
        if split not in (None, named_split):
            raise UsageError(f"{src} is the {named_split} split; give its folder to take {split}")
    else:
        batches = _choose_batches(src, files, split or "train", on_missing)

    parsed = []
    for path in batches:
        buffer = files[path]()
        with located(path):
            parsed.append(parse_batch(buffer, _KINDS.get(path.name, [None])[0], coarse=coarse))
    if coarse and parsed[0].classes == 10:
        raise UsageError(f"{src} is CIFAR-10, which has no coarse labels; leave out --coarse")
    classes = 20 if coarse else parsed[0].classes
    names = _class_names(files, batches[0].parent, classes)
    for path, batch in zip(batches, parsed, strict=True):
        _check_labels(path, batch.rows, len(names) if names else classes)

    inputs = (archive,) if archive else tuple(map(Path, files))
    about = About(
        name=str(src),
        count=sum(len(batch.rows.labels) for batch in parsed),
        block_size=block_size_for(3072),
        inputs=inputs,
        identity=identity_of(inputs, [path.name for path in batches], bool(coarse)),
        reopen=partial(cifar, src.absolute(), split=split, coarse=coarse),
        class_names=names,
        channel_order="rgb",
        key_digits=5,
    )
    return PackedSource([batch.rows for batch in parsed], SHAPE, about)


def _is_names_file(name: str) -> bool:
    return any(name in files[:2] for files in _NAME_FILES.values())


def _gather(src: Path, split: str) -> tuple[_Files, Path | None]:
    """The files that may matter, and the archive that they are in, if any."""
    with reading(src):
        is_folder = src.is_dir()
    if is_folder:
        found = visible_files(src, 2)
        archives = [
            file for file in found if re.fullmatch(r"cifar.*\.(tar|tar\.gz|tgz)", file.name)
        ]
        if archives and not any(file.name in _KINDS for file in found):
            return _gather(_only(src, archives), split)
        found = [file for file in found if file.name in _KINDS or _is_names_file(file.name)]
        return {file: partial(map_file, file) for file in found}, None

    buffer = map_file(src)
    if buffer[:2] != GZIP_MAGIC and buffer[257:262] != b"ustar":
        found = [src, *(file for file in visible_files(src.parent, 0) if _is_names_file(file.name))]
        return {file: partial(map_file, file) for file in found}, None

    from caffedb.sources._tar import read_members

    def is_wanted(member: PurePath) -> bool:
        matters = _is_names_file(member.name) or _KINDS.get(member.name, (0, ""))[1] == split
        return matters and not any(map(is_hidden, member.parts))

    with located(src):
        members = read_members(buffer, is_wanted)
    inside = {src / str(name).lstrip("/"): name for name in members}
    return {path: partial(members.__getitem__, name) for path, name in inside.items()}, src


def _only(src: Path, choices: list[Path]) -> Path:
    if len(choices) > 1:
        raise DataError(f"{src} holds several datasets ({some_of(choices)}); give just one")
    return choices[0]


def _choose_batches(
    src: Path, files: _Files, split: str, on_missing: Callable[[str], None]
) -> list[PurePath]:
    found = [path for path in files if _KINDS.get(path.name, (0, ""))[1] == split]
    if not found:
        other = "test" if split == "train" else "train"
        has_other = any(path.name in _KINDS for path in files)
        raise NotFoundError(
            f"{src} has no {split} batches, such as {_BATCHES[10, split][0]}.bin or {split}.bin; "
            + (f"use --split {other}" if has_other else "give CIFAR's folder or its .tar.gz")
        )
    found = [path for path in found if path.parent == src] or found
    # The two versions of a dataset hold the same images, so either serves.
    binary = {_KINDS[path.name] for path in found if path.suffix}
    found = [path for path in found if path.suffix or _KINDS[path.name] not in binary]
    datasets = {(path.parent, _KINDS[path.name]): Path(path) for path in reversed(found)}
    first = _only(src, sorted(datasets.values()))
    expected = [first.with_name(name + first.suffix) for name in _BATCHES[_KINDS[first.name]]]
    if missing := [path.name for path in expected if path not in files]:
        on_missing(f"{first.parent} lacks {', '.join(missing)}, so the {split} set is incomplete")
    return [path for path in expected if path in files]


def _class_names(files: _Files, folder: PurePath, classes: int) -> tuple[str, ...] | None:
    text_name, pickle_name, key = _NAME_FILES[classes]
    if (path := folder / text_name) in files:
        content = files[path]()[: 1 << 20]
        names = parse_class_names(stream_lines(io.BytesIO(content), content[:256], str(path)), path)
    elif (path := folder / pickle_name) in files:
        buffer = files[path]()
        with located(path):
            listed = load_dict(buffer).get(key)
            if not isinstance(listed, list):
                raise DataError(f"the pickle has no list of {key}")
            names = tuple(map(as_text, listed))
    else:
        return None
    if len(names) != classes:
        warn(f"{path} has {len(names)} class names, where CIFAR has {classes}")
    return names


def _check_labels(path: PurePath, rows: Rows, classes: int) -> None:
    if rows.labels and not 0 <= min(rows.labels) <= max(rows.labels) < classes:
        row = next(i for i, label in enumerate(rows.labels) if not 0 <= label < classes)
        raise DataError(
            f"{path}: the label of row {row} is outside its {classes} classes, so the file or "
            "its class names are damaged, or it is not CIFAR; download it again"
        )
