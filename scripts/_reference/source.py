"""Finds definitions in the source. Nothing is imported, so no extra needs to be installed."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

Definition = ast.FunctionDef | ast.ClassDef


class UnexplainedError(Exception):
    """Something public would be missing from the page, or stand there without an explanation."""


def exported(module: str) -> list[str]:
    for node in _parsed(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    raise UnexplainedError(f"{module} has no __all__")


def find(module: str, name: str) -> tuple[str, Definition]:
    """Where `module` gets the function or class `name` from, and its definition there."""
    tree = _parsed(module)
    for definition in tree.body:
        if isinstance(definition, Definition) and definition.name == name:
            return module, definition
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find(str(node.module), name)
    raise UnexplainedError(f"{module} has no function or class named {name}")


def fields(definition: Definition) -> dict[str, tuple[ast.expr, str | None]]:
    """The type of each public field of a class, and the string that follows it."""
    found = {}
    for number, node in enumerate(definition.body, 1):
        following = definition.body[number:]
        if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target))[0] != "_":
            found[name] = node.annotation, ast.get_docstring(ast.Module(following, []))
    return found


@cache
def _parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text("utf-8"))
