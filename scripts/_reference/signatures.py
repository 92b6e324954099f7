"""Signatures, in names that a user can look up."""

import ast
import builtins
import re
from collections.abc import Collection

from _reference.source import UnexplainedError
from caffedb._util.checks import MAX_PIXELS

_WIDTH = 88
_SPELLINGS = {
    "MAX_PIXELS": f"{MAX_PIXELS:_}",
    "Array": "ndarray",
    "JointAugment": "Callable[[ndarray, Any, np.random.Generator], tuple[ndarray, Any]]",
    "Augment": "Callable[[ndarray, np.random.Generator], ndarray]",
    "Indices": "ndarray",
    "Shape": "tuple[int, ...]",
    "StrPath": "str | PathLike",
    "Image.Image": "PIL.Image.Image",
    "_UNSTATED": "0",
}
_OF_PYTHON = (
    "Any BinaryIO Callable Counter Generator Iterable Iterator Mapping Path PathLike re.Pattern "
    "Sequence"
)
_OF_LIBRARIES = "ArrayLike DTypeLike ndarray np.random.Generator PIL.Image.Image torch.Tensor"
_NAME = re.compile(r"[A-Za-z_][\w.]*")


def parameters(function: ast.FunctionDef) -> list[tuple[str, ast.expr | None, ast.expr | None]]:
    """Return each parameter's name with its stars, its type and its default, except for `self`."""
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    pairs = zip(positional, defaults, strict=True)
    rows = [(arg.arg, arg.annotation, default) for arg, default in pairs]
    if args.vararg or args.kwonlyargs:
        rows.append((f"*{args.vararg.arg if args.vararg else ''}", None, None))
    keywords = zip(args.kwonlyargs, args.kw_defaults, strict=True)
    rows += [(arg.arg, arg.annotation, default) for arg, default in keywords]
    if args.kwarg:
        rows.append((f"**{args.kwarg.arg}", None, None))
    return [row for row in rows if row[0] not in ("self", "cls")]


def signature(name: str, function: ast.FunctionDef, known: Collection[str]) -> str:
    """Return a function's signature. `known` holds the types that the page itself explains."""
    pieces = []
    for piece, kind, default in parameters(function):
        piece += f": {type_text(kind, known)}" if kind else ""
        piece += f" = {_default_text(default)}" if default else ""
        pieces.append(piece)
    result = type_text(function.returns, known) if function.returns else "None"
    ending = ")" if result == "None" else f") -> {result}"
    line = f"{name}({', '.join(pieces)}{ending}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {piece}," for piece in pieces), ending])


def type_text(annotation: ast.expr, known: Collection[str]) -> str:
    text = ast.unparse(annotation).replace("'", "")
    text = _NAME.sub(lambda name: _SPELLINGS.get(name[0], name[0].lstrip("_")), text)
    for name in _NAME.findall(text):
        if name not in (*known, *_OF_PYTHON.split(), *_OF_LIBRARIES.split(), *dir(builtins)):
            raise UnexplainedError(
                f"users cannot look up the type {name}; give it a place in page.py, or a "
                "spelling in signatures.py"
            )
    return text


def _default_text(default: ast.expr) -> str:
    text = ast.unparse(default).replace("'", '"')
    if isinstance(default, ast.Name) and text not in _SPELLINGS:
        raise UnexplainedError(f"the default {text} needs a spelling in signatures.py")
    return _SPELLINGS.get(text, text)
