"""Which arrays of a .npz or HDF5 file are the images, and which are their labels."""

import math
import re
from pathlib import Path
from typing import Protocol

from caffedb._format.arrays import Shape
from caffedb._util.wording import quoted, shape_text, some_of
from caffedb.errors import DataError

_LABEL_WORDS = r"y|labels?|targets?|masks?"


class NamedArrays(Protocol):
    path: Path
    shapes: dict[str, Shape]
    usual_keys: tuple[str, str] | None
    """Of the images and their labels, where the format has a custom."""


def choose_images(file: NamedArrays, key: str | None, shape: Shape | None) -> str:
    shapes = file.shapes
    if key is None and file.usual_keys and file.usual_keys[0] in shapes:
        return file.usual_keys[0]
    fitting = [name for name, own in shapes.items() if len(own) >= (2 if shape else 3)]
    if shape:
        fitting = [n for n in fitting if math.prod(shapes[n][1:]) == math.prod(shape)] or fitting
    fitting = fitting or list(shapes)
    if len(fitting) > 1:  # Masks have as many axes as images do.
        fitting = [name for name in fitting if "*" not in _without(_LABEL_WORDS, name)] or fitting
    return _choose(file, "images", key, fitting)


def choose_labels(
    file: NamedArrays, key: str | None, images_key: str | None, count: int
) -> str | None:
    """`images_key` is the array that cannot be the labels, and whose name theirs may echo."""
    shapes = file.shapes
    others = [name for name in shapes if name != images_key]
    if key is None and not others:
        return None
    usual = file.usual_keys
    if key is None and usual and images_key in (None, usual[0]) and usual[1] in shapes:
        return usual[1]
    # x_train goes with y_train, and train_images with train_labels.
    stem = _without(r"x|images?|imgs?|data", images_key or "")
    stems = {name: _without(r"y|labels?|targets?", name) for name in others}
    if not any("*" in own for own in stems.values()) and all(
        len(shapes[name]) > 2 for name in others
    ):
        stems = {name: _without(_LABEL_WORDS, name) for name in others}
    if named := [name for name in others if "*" in stems[name]]:
        fitting = [name for name in named if stems[name] in (stem, "*") or "*" not in stem]
    else:
        fitting = [name for name in others if shapes[name] in ((count,), (count, 1))]
    return _choose(file, "labels", key, fitting)


def _without(words: str, key: str) -> str:
    return re.sub(rf"(?<![a-z])({words})(?![a-z])", "*", key.lower())


def _choose(file: NamedArrays, role: str, key: str | None, fitting: list[str]) -> str:
    if key is None and len(fitting) == 1:
        return fitting[0]
    # HDF5's own tools print each name with a slash in front.
    for name in () if key is None else (key, key.removeprefix("/")):
        if name in file.shapes:
            return name
    held = [f"{quoted(name)} ({shape_text(shape)})" for name, shape in file.shapes.items()]
    missing = "" if key is None else f", but no {quoted(key)}"
    raise DataError(
        f"{file.path} holds {some_of(held, 12) or 'no arrays'}{missing}; "
        f"say which are the {role} with --{role}-key"
    )
