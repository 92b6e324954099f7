"""The page: what stands on it, and in which order."""

import ast
import re
from collections.abc import Iterable, Iterator

from _reference import commands, names
from _reference.source import UnexplainedError, exported, find
from caffedb.cli import caffedb as root_command

_MODULES = ("caffedb", "caffedb.sources", "caffedb.io", "caffedb.torch", "caffedb.ray")

# Names are relative to caffedb. One that no module exports is the class of a returned object.
_SECTIONS = {
    "Building": "build Report Skipped Writer split duplicates download",
    "Sources": """sources.images sources.mnist sources.cifar sources.arrays sources.dataset
        sources.database sources.read_idx sources._base.Source""",
    "Reading": "Reader Record Batch BatchWithPositions Batches Boxes Transform",
    "PyTorch": "torch.batches torch.TensorBatches torch.Dataset",
    "Ray Data": "ray.read ray.write",
    "Means": "compute_mean channel_stats ChannelStats load_mean save_mean",
    "Inspecting and exporting": """info DatabaseInfo MeanInfo verify Verdict grid browse Browser
        export""",
    "Caffe's messages": "array_to_datum datum_to_array array_to_blob blob_to_array",
    "For old scripts": """io.array_to_datum io.datum_to_array io.array_to_blobproto
        io.blobproto_to_array io.arraylist_to_blobprotovector_str
        io.blobprotovector_str_to_arraylist io.load_image io.resize_image""",
}

# These are exported for type annotations and pickles, and only functions make them.
_RETURNED = {"caffedb.Batches", "caffedb.Browser", "caffedb.torch.TensorBatches"}

_INTRODUCTION = """\
# Reference

This page lists every public name in Python, and every command. `scripts/write-reference` makes it
from the docstrings and from `--help`, so make any change there."""

_TYPES = {
    "Database": "the path of a database, a list of paths that are read as one, or a `Reader`.",
    "Progress": "a function that is called now and then as `progress(done, total)`.",
    "Datum": "Caffe's message for a record, `caffedb.proto.datum_pb2.Datum`.",
    "BlobProto": "Caffe's message for an array, `caffedb.proto.blob_pb2.BlobProto`.",
}

_CONVENTIONS = """\
`ndarray` and `ArrayLike` are NumPy's. In a shape such as NCHW, N counts the images, C is the
channels, H the height and W the width. A class that is shown without `caffedb.` is that of an
object which a function returns, and you need not import it."""

_COMMANDS = """\
Each command prints its entry with `-h` or `--help`. Results go to stdout, and warnings, errors and
progress go to stderr. The exit status is 0 for success, 1 for bad data or a failure, and 2 for
wrong usage."""


def page() -> str:
    public = {f"{module}.{name}" for module in _MODULES for name in exported(module)}
    errors = sorted(_errors(), key=lambda error: error.lineno)
    places = {
        heading: {_title(f"caffedb.{name}", public): f"caffedb.{name}" for name in listed.split()}
        for heading, listed in _SECTIONS.items()
    }
    titles = [title for section in places.values() for title in section]
    if missing := public - {*titles, *_MODULES, *(f"caffedb.{error.name}" for error in errors)}:
        raise UnexplainedError(f"{', '.join(sorted(missing))} needs a place in page.py")
    constructible = public - _RETURNED
    known = [*_TYPES, *(title.rpartition(".")[2] for title in titles)]
    every_command = dict(commands.commands(root_command, "caffedb"))
    contents: dict[str, Iterable[str]] = {**places, "Errors": {}, "Commands": every_command}

    blocks = [_INTRODUCTION, "\n".join(_contents(*section) for section in contents.items())]
    blocks += ["The signatures use these types:"]
    blocks += ["\n".join(names.bullet(f"`{name}`: {text}") for name, text in _TYPES.items())]
    blocks += [names.wrapped(_CONVENTIONS)]
    for heading, section in places.items():
        blocks.append(f"## {heading}")
        for title, path in section.items():
            module, _, name = path.rpartition(".")
            blocks += names.entry(
                title, find(module, name), known, shows_constructor=path in constructible
            )
    table = ["| Class in `caffedb` | Is also | Meaning |", "|---|---|---|"]
    blocks += ["## Errors", "\n".join([*table, *map(names.error_row, errors)])]
    blocks += ["## Commands", names.wrapped(_COMMANDS)]
    for words, command in every_command.items():
        blocks += commands.entry(words, command)
    return "\n\n".join(blocks) + "\n"


def _errors() -> Iterator[ast.ClassDef]:
    for name in exported("caffedb"):
        if name.endswith(("Error", "Warning")):
            definition = find("caffedb", name)
            assert isinstance(definition, ast.ClassDef)
            yield definition


def _title(path: str, public: set[str]) -> str:
    return path if path in public else path.rpartition(".")[2].lstrip("_")


def _contents(heading: str, titles: Iterable[str]) -> str:
    links = [f"[`{re.sub(r'^caffedb.', '', title)}`](#{_anchor(title)})" for title in titles]
    return f"- [{heading}](#{_anchor(heading)}){':' if links else ''} {', '.join(links)}".strip()


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
