"""Print docs/reference.md, from the commands' help and the functions' docstrings.

python docs/make_reference.py > docs/reference.md
"""

import inspect

import click

import p4dask
from p4dask.cli import commands
from p4dask.ground.georeference import Georeference


def signature(function) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def described(name: str, thing) -> list[str]:
    call = [f"`{name}{signature(thing)}`"] if inspect.isfunction(thing) else []
    parts = [f"### {name}", *call, inspect.getdoc(thing)]
    for key, member in vars(thing).items() if inspect.isclass(thing) else []:
        if not key.startswith("_") and isinstance(member, property):
            parts.append(f"`.{key}`: {inspect.getdoc(member)}")
        elif not key.startswith("_") and inspect.isfunction(member):
            parts.append(f"`.{key}{signature(member)}`: {inspect.getdoc(member)}")
    return parts


def reference() -> str:
    parts = ["# Reference", "Generated from the code by `docs/make_reference.py`.", "## Commands"]
    for name, command in commands.commands.items():
        context = click.Context(command, info_name=f"p4dask {name}", terminal_width=100)
        parts += [f"### p4dask {name}", f"```text\n{command.get_help(context)}\n```"]
    parts.append("## Python")
    for name in p4dask.__all__:
        parts += described(name, getattr(p4dask, name))
    return "\n\n".join([*parts, *described("Georeference", Georeference)])


if __name__ == "__main__":
    print(reference())
