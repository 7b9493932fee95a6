"""The literals by which a module names files that it writes. Those are no part of a deploy."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ON_A_PATH = frozenset({"write_text", "write_bytes", "touch", "mkdir"})
_TAKING_A_PATH = frozenset({"makedirs", "to_csv", "to_json", "to_parquet", "savefig"})
WRITING = _ON_A_PATH | _TAKING_A_PATH | {"write", "writelines", "dump", "writer", "DictWriter"}
_WRITE_MODE = re.compile(r"[wax][bt+]*")


def written_literals(file: Path) -> set[str]:
    """Only those that the module uses for nothing else."""
    with suppress(OSError, SyntaxError, ValueError):
        nodes = [*ast.walk(ast.parse(file.read_bytes()))]
        targets = [each for node in nodes if isinstance(node, ast.Call) for each in _target(node)]
        parts = [part for target in targets for part in ast.walk(target)]
        variables = _only_in(_variables(parts), _variables(nodes))
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if name in variables:
                    parts += ast.walk(value)
        return _only_in(_strings({*parts}), _strings(nodes))
    return set()


def _target(call: ast.Call) -> Iterator[ast.expr]:
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if name in _ON_A_PATH:
        yield from receiver
    elif name in _TAKING_A_PATH:
        yield from call.args[:1]
    elif name == "open":
        path, *rest = [*receiver, *call.args] or [call]
        modes = [*rest[:1], *(each.value for each in call.keywords if each.arg == "mode")]
        if any(_WRITE_MODE.fullmatch(str(getattr(each, "value", ""))) for each in modes):
            yield path


def _only_in(some: Counter[str], every: Counter[str]) -> set[str]:
    return {each for each, count in some.items() if count >= every[each]}


def _variables(nodes: list[ast.AST]) -> Counter[str]:
    names = (each for each in nodes if isinstance(each, ast.Name))
    return Counter(each.id for each in names if isinstance(each.ctx, ast.Load))


def _strings(nodes: set[ast.AST] | list[ast.AST]) -> Counter[str]:
    values = (each.value for each in nodes if isinstance(each, ast.Constant))
    return Counter(each for each in values if isinstance(each, str))
