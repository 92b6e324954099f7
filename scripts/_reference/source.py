"""Finding definitions in the source. Only options are imported, so no extra is needed."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path

from caffedb._options import declared, documented

ROOT = Path(__file__).resolve().parents[2]

Definition = ast.FunctionDef | ast.ClassDef


class UnexplainedError(Exception):
    """Something public would be missing from the page, or stand there without an explanation."""


def exported(module: str) -> list[str]:
    for node in _parsed(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    raise UnexplainedError(f"{module} has no __all__")


def find(module: str, name: str) -> Definition:
    """Return the definition of a function or a class, wherever `module` gets it from."""
    tree = _parsed(module)
    for definition in tree.body:
        if isinstance(definition, Definition) and definition.name == name:
            return _with_options_spelt_out(module, definition)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find(str(node.module), name)
    raise UnexplainedError(f"{module} has no function or class named {name}")


def _with_options_spelt_out(module: str, definition: Definition) -> Definition:
    """Give a function that is decorated `with_options` the signature that its callers see."""
    decorators = "".join(map(ast.unparse, definition.decorator_list))
    if isinstance(definition, ast.ClassDef) or "with_options" not in decorators:
        return definition
    *leading, last = definition.args.args
    assert last.annotation
    group = getattr(import_module(module), ast.unparse(last.annotation))
    parameters = list(map(ast.unparse, leading))
    for _, keyword, _ in declared(group):
        if keyword.kw_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(f"{keyword.name}: {keyword.type} = {keyword.default!r}")
    docstring = documented(ast.get_docstring(definition) or "", group)
    [function] = ast.parse(f"def {definition.name}({', '.join(parameters)}): {docstring!r}").body
    assert isinstance(function, ast.FunctionDef)
    function.returns = definition.returns
    return function


def fields(definition: Definition) -> dict[str, tuple[ast.expr, str | None]]:
    """Return the type of each public field of a class, and the string that follows it."""
    attributes = {}
    for number, node in enumerate(definition.body, 1):
        following = definition.body[number:]
        if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target))[0] != "_":
            attributes[name] = node.annotation, ast.get_docstring(ast.Module(following, []))
    return attributes


@cache
def _parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text("utf-8"))
