"""The entry of a function or a class, as blocks of Markdown."""

import ast
import re
import textwrap
from collections.abc import Collection, Iterator

from _reference.signatures import parameters, signature, type_text
from _reference.source import Definition, UnexplainedError, fields

_ARGUMENT = re.compile(r"^([a-z_]+(?:, [a-z_]+)*): (.*(?:\n .*)*)", re.MULTILINE)
_OPERATORS = {
    "__len__": "len({})",
    "__iter__": "iter({})",
    "__contains__": "key in {}",
    "__getitem__": "{}[index]",
    "__call__": "{}(...)",
}
_PRIVATE_PROTOCOLS = ("Source",)


def entry(
    title: str, definition: Definition, known: Collection[str], *, shows_constructor: bool
) -> Iterator[str]:
    """Yield an entry. It shows a class's constructor only if users make its objects themselves."""
    yield f"### `{title}`"
    if isinstance(definition, ast.FunctionDef):
        yield _code(signature(title, definition, known))
        yield from _docstring_blocks(title, definition, definition)
        return
    # The last of several definitions is the one that the overloads stand for.
    methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
    constructor = methods.get("__init__") if shows_constructor else None
    if constructor:
        yield _code(signature(title, constructor, known))
    yield from _docstring_blocks(title, definition, constructor)
    if definition.name in _PRIVATE_PROTOCOLS:
        return
    properties = {name: node for name, node in methods.items() if _is_property(node)}
    attributes = fields(definition) | {
        name: (node.returns, ast.get_docstring(node))
        for name, node in properties.items()
        if node.returns and not name.startswith("_")
    }
    if attributes:
        yield "Attributes:"
        yield "\n".join(
            bullet(f"`{name}` (`{type_text(kind, known)}`): {_required(f'{title}.{name}', text)}")
            for name, (kind, text) in attributes.items()
        )
    for name, method in methods.items():
        if name not in properties and (name in _OPERATORS or not name.startswith("_")):
            yield from _method(title.rpartition(".")[2], method, known)


def error_row(definition: ast.ClassDef) -> str:
    bases = ", ".join(f"`{ast.unparse(base)}`" for base in definition.bases)
    meaning = _required(definition.name, ast.get_docstring(definition))
    return f"| `{definition.name}` | {bases} | {' '.join(meaning.split())} |"


def wrapped(text: str, indent: str = "") -> str:
    words = " ".join(text.split())
    return textwrap.fill(
        words, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def bullet(text: str) -> str:
    return wrapped(f"- {text}", "  ")


def _method(owner: str, method: ast.FunctionDef, known: Collection[str]) -> Iterator[str]:
    instance = re.sub(r"(?<=.)(?=[A-Z])", "_", owner).lower()
    title = f"{owner}.{method.name}"
    yield f"#### `{_OPERATORS.get(method.name, title).format(instance)}`"
    if method.name == "__call__":
        yield _code(signature(instance, method, known))
    elif method.name not in _OPERATORS:
        yield _code(signature(title, method, known))
    yield from _docstring_blocks(title, method, method)


def _docstring_blocks(
    title: str, documented: Definition, function: ast.FunctionDef | None
) -> Iterator[str]:
    """Yield the docstring, which must explain each of the function's arguments as `name: what`."""
    explained = set()
    for paragraph in _required(title, ast.get_docstring(documented)).split("\n\n"):
        if not _ARGUMENT.match(paragraph):
            yield wrapped(paragraph)
            continue
        if stray := _ARGUMENT.sub("", paragraph).strip():
            raise UnexplainedError(f"{title}: {stray!r} stands among the arguments; indent it")
        arguments = [(names.split(", "), text) for names, text in _ARGUMENT.findall(paragraph)]
        explained |= {name for names, _ in arguments for name in names}
        yield "\n".join(bullet(f"`{'`, `'.join(names)}`: {text}") for names, text in arguments)
    parameter_names = _arguments(function, explained) if function else set()
    if missing := parameter_names - explained:
        raise UnexplainedError(f"{title} does not explain {', '.join(sorted(missing))}")
    if surplus := explained - parameter_names:
        raise UnexplainedError(f"{title} explains {', '.join(sorted(surplus))}, but takes no such")


def _arguments(function: ast.FunctionDef, explained: set[str]) -> set[str]:
    """Return the names to explain. With `**options`, a docstring may explain any keyword."""
    names = {name.lstrip("*") for name, _, _ in parameters(function)} - {""}
    return names if function.args.kwarg is None else names | explained


def _required(title: str, docstring: str | None) -> str:
    if not docstring:
        raise UnexplainedError(f"{title} has no docstring")
    return docstring


def _is_property(method: ast.FunctionDef) -> bool:
    return any(ast.unparse(node).endswith("property") for node in method.decorator_list)


def _code(text: str) -> str:
    return f"```python\n{text}\n```"
