"""What compiled code does and names, without its comments, layout or path.

Bytecode, because the import has cached it already: parsing a large project again takes seconds.
"""

import dis
import marshal
import re
import sys
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import accumulate
from types import CodeType
from typing import Any, NamedTuple

_NOP, _CACHE, _EXTENDED_ARG, _IMPORT_NAME, _STORE_NAME, _LOAD_CONST = (
    dis.opmap[name]
    for name in ("NOP", "CACHE", "EXTENDED_ARG", "IMPORT_NAME", "STORE_NAME", "LOAD_CONST")
)
_RETURN_CONST = dis.opmap.get("RETURN_CONST")  # in Python 3.12 and 3.13
_LOAD_SMALL_INT = dis.opmap.get("LOAD_SMALL_INT")  # since Python 3.14
_BACKWARD = {op for op in dis.hasjrel if re.search("BACKWARD|END_ASYNC", dis.opname[op])}
_ALWAYS_JUMP = {dis.opmap["JUMP_FORWARD"], dis.opmap["JUMP_BACKWARD"]}
_JUMP_NAMES = {op: re.sub("_FORWARD|_BACKWARD", "", dis.opname[op]) for op in dis.hasjrel}
# Since Python 3.13, two of these on one line become one instruction.
_SINGLES = {
    op: [dis.opmap[single] for single in re.findall("LOAD_FAST|STORE_FAST", name)]
    for name, op in dis.opmap.items()
    if re.fullmatch("((LOAD|STORE)_FAST(_BORROW)?_?)+", name) and "__" not in name
}
_PAIRS = {op: singles for op, singles in _SINGLES.items() if len(singles) == 2}
# Tables for bytes.translate, by operation.
_PLAIN = bytes(_SINGLES.get(op, [op])[0] for op in range(256))
_WIDTHS = bytes(0 if op == _NOP else 2 if op in _PAIRS else 1 for op in range(256))
_BY_LAYOUT = bytes(op == _NOP or op in _JUMP_NAMES or op in _PAIRS for op in range(256))
_MAY_DIFFER = bytes(_BY_LAYOUT[op] or _PLAIN[op] != op for op in range(256))
_IMPORTS = bytes(op == _IMPORT_NAME for op in range(256))
_LOADS = bytes(op in (_LOAD_CONST, _RETURN_CONST, _LOAD_SMALL_INT) for op in range(256))
_IMPORT_FLAG_BITS = 2 if sys.version_info >= (3, 15) else 0
_CLASS_LINE = "__firstlineno__"  # since Python 3.13, the body of a class stores its line
_WITHOUT_REFERENCES = 2  # later formats of marshal depend on which objects are shared


class Import(NamedTuple):
    module: str
    level: int  # the number of leading dots
    names: tuple[str, ...]


class Summary:
    """Of a code object and all those nested in it."""

    def __init__(self, code: CodeType) -> None:
        self.names: set[str] = set()  # of globals and attributes
        self.strings: set[str] = set()
        self.imports: list[Import] = []
        self.digest = sha256(self._read(code)).digest()

    def _read(self, code: CodeType) -> bytes:
        words, names, constants = code.co_code, code.co_names, self._constants(code.co_consts)
        self.names.update(names)
        if _IMPORT_NAME in words[::2]:
            self.imports += _imports(code)
        if _CLASS_LINE in names:
            words, constants = _without_class_line(words, constants, names.index(_CLASS_LINE))
        body = _without_layout(words, code.co_exceptiontable)
        signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        variables = code.co_varnames, code.co_cellvars, code.co_freevars
        parts = code.co_name, signature, variables, names, constants, body
        return marshal.dumps(parts, _WITHOUT_REFERENCES)

    def _constants(self, values: Iterable[Any]) -> list[Any]:
        found = []
        for value in values:
            kind = type(value)
            if kind is str:
                self.strings.add(value)
            elif kind is CodeType:
                value = (self._read(value),)
            elif kind is tuple:
                value = self._constants(value)
            elif kind is frozenset:
                value = {"set": sorted(map(repr, self._constants(value)))}
            elif kind is slice:
                value = {"slice": repr(value)}
            found.append(value)
        return found


def _imports(code: CodeType) -> Iterator[Import]:
    """An import is three instructions: load the level, load the names, import the module."""
    words = code.co_code
    for at in _find(words, _IMPORTS):
        module, at = _argument(words, at)
        names = _loaded(words, at - 1, code.co_consts) or ()
        level = _loaded(words, _argument(words, at - 1)[1] - 1, code.co_consts)
        yield Import(code.co_names[module >> _IMPORT_FLAG_BITS], level, names)


def _without_layout(words: bytes, exception_table: bytes) -> tuple[bytes, list[Any]]:
    """Undo what depends on where lines break: NOPs, paired instructions, and jumps to jumps.

    Returns the instructions, and apart from them where each jump and each handler leads.
    """
    operations = words[::2]
    if not (exception_table or 1 in operations.translate(_MAY_DIFFER)):
        return words, []
    plain = bytearray(words)
    plain[::2] = operations.translate(_PLAIN)
    widths = bytearray(operations.translate(_WIDTHS))
    rest, done, targets = bytearray(), 0, {}
    for at in _find(words, _BY_LAYOUT):
        operation, (argument, first) = operations[at], _argument(words, at)
        rest += plain[2 * done : 2 * first]
        done = at + 1
        if operation in _PAIRS:
            left, right = _PAIRS[operation]
            rest.extend((left, argument >> 4, right, argument & 15))
        elif operation != _NOP:
            while done < len(operations) and operations[done] == _CACHE:
                done += 1
            widths[first:done] = bytes(done - first)
            widths[at] = 1
            rest.extend((_NOP, 0))  # holds the jump's place
            targets[at] = done - argument if operation in _BACKWARD else done + argument
    rest += plain[2 * done :]
    places: list[Any] = []
    if targets or exception_table:
        moved = [0, *accumulate(widths)]
        for at, target in targets.items():
            for _ in targets:  # bounded, since `while True: pass` jumps to itself
                while not widths[target]:
                    target += 1
                if operations[target] not in _ALWAYS_JUMP:
                    break
                target = targets[target]
            places += _JUMP_NAMES[operations[at]], moved[target]
        numbers = _varints(exception_table)
        for start, length, target, depth in zip(numbers, numbers, numbers, numbers, strict=True):
            if moved[start] < moved[start + length]:
                places += moved[start], moved[start + length], moved[target], depth
    return bytes(rest), places


def _without_class_line(words: bytes, constants: list[Any], name: int) -> tuple[bytes, list[Any]]:
    """The line may share a slot with another constant, so each load is listed by its value."""
    rest, loaded = bytearray(words), []
    for at in _find(words, _LOADS):
        rest[2 * at : 2 * at + 2] = _LOAD_CONST, 0
        if tuple(words[2 * at + 2 : 2 * at + 4]) != (_STORE_NAME, name):
            loaded.append(_loaded(words, at, constants))
    return bytes(rest), loaded


def _find(words: bytes, kind: bytes) -> Iterator[int]:
    marks, at = words[::2].translate(kind), -1
    while (at := marks.find(1, at + 1)) >= 0:
        yield at


def _argument(words: bytes, at: int) -> tuple[int, int]:
    """An instruction's argument, and where the instruction starts with its prefixes."""
    value, shift = words[2 * at + 1], 8
    while at and words[2 * at - 2] == _EXTENDED_ARG:
        value, shift, at = value | words[2 * at - 1] << shift, shift + 8, at - 1
    return value, at


def _loaded(words: bytes, at: int, constants: Any) -> Any:
    argument, _ = _argument(words, at)
    if words[2 * at] in (_LOAD_CONST, _RETURN_CONST):
        return constants[argument]
    return argument if words[2 * at] == _LOAD_SMALL_INT else None


def _varints(table: bytes) -> Iterator[int]:
    """Six bits a byte, high ones first; the seventh bit says that more follow."""
    value = 0
    for byte in table:
        value = value << 6 | byte & 63
        if not byte & 64:
            yield value
            value = 0
