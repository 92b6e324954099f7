"""Cases that list the names, parameters and flags. Later versions may add to them."""

import dataclasses
import importlib
import inspect
import re

from release.cases import STORED, AtLeast, AtMost, Cases
from release.commands import output_of

import caffedb

CASES = Cases()
MODULES = ["", ".blob", ".builder", ".datum", ".reader", ".sources", ".writer"]
SPECIAL = {
    *("__init__", "__call__", "__len__", "__iter__", "__contains__"),
    *("__getitem__", "__getitems__", "__enter__", "__exit__"),
}


def _parameters(function):
    """`**options` may come to be spelled out; other cases show that each is still taken."""
    described, required = AtLeast(), []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        described[name] = AtLeast(kind=parameter.kind.name)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            described[name]["place"] = place
        if parameter.default is parameter.empty:
            required.append(name)
        else:
            described[name]["default"] = repr(parameter.default)
    return {"parameters": described, "required": AtMost(required)}


def members(kind):
    found = AtLeast()
    for name, member in inspect.getmembers(kind):
        if name in SPECIAL and inspect.isfunction(member):
            found[name] = _parameters(member)
        elif not name.startswith("_"):
            found[name] = _parameters(member) if inspect.isfunction(member) else None
    if issubclass(kind, BaseException):
        found["bases"] = {base.__name__ for base in kind.__mro__}
    if dataclasses.is_dataclass(kind):  # Only caffedb makes its results, so they may gain fields.
        del found["__init__"]
        found["fields"] = {field.name for field in dataclasses.fields(kind)}
    if issubclass(kind, tuple):
        found["fields"] = kind._fields
    return found


def _described(thing):
    if inspect.isclass(thing):
        return members(thing)
    return _parameters(thing) if callable(thing) else None


def names_in(module_name):
    module = importlib.import_module(module_name)
    return AtLeast({name: _described(getattr(module, name)) for name in module.__all__})


for module in MODULES:
    CASES.add(f"names in caffedb{module}", names_in, f"caffedb{module}")
CASES.add("names in caffedb.ray", names_in, "caffedb.ray", needs="ray")


@CASES
def methods_of_batches():
    found = members(type(caffedb.Reader(STORED / "plain").batches(1)))
    del found["__init__"]  # Only a Reader makes them.
    return found


@CASES
def commands_and_flags(command=""):
    options, _, commands = output_of(f"{command} --help").partition("\nCommands:\n")
    flags = set()
    for usage in re.findall(r"^  (-\S+(?: \S+)*)", options, re.MULTILINE):
        names = re.findall(r"(?:^|, )(-[\w=-]+)", usage)
        flags.update(names)
        for choices in re.findall(r"\[(\w+(?:\|\w+)+)\]", usage):
            flags.update(f"{names[-1]} {choice}" for choice in choices.split("|"))
    assert "--help" in flags
    below = re.findall(r"^  (\w\S*)", commands, re.MULTILINE)
    return AtLeast({name: commands_and_flags(f"{command} {name}") for name in below}, flags=flags)
