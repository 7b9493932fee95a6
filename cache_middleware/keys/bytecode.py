"""What compiled code does and names, without its comments, layout or path.

Bytecode, because the import has cached it already: parsing a large project again takes seconds.
"""

import dis
import marshal
import re
import sys
from bisect import bisect
from collections.abc import Iterable, Iterator
from hashlib import sha256
from operator import attrgetter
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
# What stands for a jump, whichever way and however far it leads.
_JUMPS = {
    op: bytes([min(each for each in _JUMP_NAMES if _JUMP_NAMES[each] == name), 0])
    for op, name in _JUMP_NAMES.items()
}
# Since Python 3.13, two of these on one line become one instruction.
_SINGLES = {
    op: [dis.opmap[single] for single in re.findall("LOAD_FAST|STORE_FAST", name)]
    for name, op in dis.opmap.items()
    if re.fullmatch("((LOAD|STORE)_FAST(_BORROW)?_?)+", name) and "__" not in name
}
_PAIRS = {op: singles for op, singles in _SINGLES.items() if len(singles) == 2}
# Tables for bytes.translate, by operation.
_PLAIN = bytes(_SINGLES.get(op, [op])[0] for op in range(256))
_BY_LAYOUT = bytes(op == _NOP or op in _JUMPS or op in _PAIRS for op in range(256))
_IMPORTS = bytes(op == _IMPORT_NAME for op in range(256))
_LOADS = bytes(op in (_LOAD_CONST, _RETURN_CONST, _LOAD_SMALL_INT) for op in range(256))
_IMPORT_FLAG_BITS = 2 if sys.version_info >= (3, 15) else 0
_CLASS_LINE = "__firstlineno__"  # since Python 3.13, the body of a class stores its line
_SIGNATURE = attrgetter(
    "co_name", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags",
    "co_varnames", "co_cellvars", "co_freevars",
)  # fmt: skip
_WITHOUT_REFERENCES = 2  # later formats of marshal depend on which objects are shared

_Handler = tuple[int, int, int, int]  # start, end, target, depth of the stack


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
        self.digest = sha256(marshal.dumps(self._read(code), _WITHOUT_REFERENCES)).digest()

    def _read(self, outermost: CodeType) -> list[Any]:
        """The instructions are laid end to end, since one long pass beats many short ones."""
        codes, body = [outermost], bytearray()
        parts: list[Any] = []
        handlers: list[_Handler] = []
        for code in codes:
            words, names, constants = code.co_code, code.co_names, code.co_consts
            self.names.update(names)
            if _IMPORT_NAME in words:
                self.imports += _imports(code)
            if _CLASS_LINE in names:
                words, constants = _without_class_line(words, constants, names.index(_CLASS_LINE))
            if code.co_exceptiontable:
                handlers += _handlers(code.co_exceptiontable, len(body) // 2)
            parts += _SIGNATURE(code), names, self._constants(constants, codes)
            body += words
        return [parts, _without_layout(bytes(body), handlers)]

    def _constants(self, values: Iterable[Any], codes: list[CodeType]) -> list[Any]:
        """In a form that marshal writes alike in every process. Nested code goes to `codes`."""
        found = []
        for value in values:
            kind = type(value)
            if kind is str:
                self.strings.add(value)
            elif kind is CodeType:
                codes.append(value)
                value = ()
            elif kind is tuple:
                value = self._constants(value, codes)
            elif kind is frozenset:
                value = {"set": sorted(map(repr, self._constants(value, codes)))}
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


def _without_layout(words: bytes, handlers: list[_Handler]) -> tuple[bytes, list[int]]:
    """Undo what depends on where lines break: NOPs, paired instructions, and jumps to jumps.

    Returns the instructions, and apart from them where each jump and each handler leads.
    """
    operations, plain = words[::2], bytearray(words)
    plain[::2] = operations.translate(_PLAIN)
    rest, done = bytearray(), 0
    ends, shifts = [], [0]  # where each edit ends, and how far it moves what follows
    targets, onward = [], {}  # of all jumps, and of the unconditional ones by their new place
    for at in _find(words, _BY_LAYOUT):
        operation, (argument, first) = operations[at], _argument(words, at)
        rest += plain[2 * done : 2 * first]
        done = at + 1
        if operation in _JUMPS:
            while done < len(operations) and operations[done] == _CACHE:
                done += 1
            targets.append(done - argument if operation in _BACKWARD else done + argument)
            if operation in _ALWAYS_JUMP:
                onward[len(rest) // 2] = targets[-1]
            rest += _JUMPS[operation]
        elif operation in _PAIRS:
            left, right = _PAIRS[operation]
            rest.extend((left, argument >> 4, right, argument & 15))
        ends.append(done)
        shifts.append(len(rest) // 2 - done)
    rest += plain[2 * done :]

    def moved(at: int) -> int:
        return at + shifts[bisect(ends, at)]

    places = []
    for target in map(moved, targets):
        for _ in onward:  # bounded, since `while True: pass` jumps to itself
            if target not in onward:
                break
            target = moved(onward[target])
        places.append(target)
    for start, end, target, depth in handlers:
        if (start := moved(start)) < (end := moved(end)):
            places += start, end, moved(target), depth
    return bytes(rest), places


def _without_class_line(words: bytes, constants: Any, name: int) -> tuple[bytes, Any]:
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


def _handlers(table: bytes, offset: int) -> Iterator[_Handler]:
    """Its numbers have six bits a byte, high ones first; the seventh bit says that more follow."""
    numbers, value = [], 0
    for byte in table:
        value = value << 6 | byte & 63
        if not byte & 64:
            numbers.append(value)
            value = 0
    each = iter(numbers)
    for start, length, target, depth in zip(each, each, each, each, strict=True):
        yield offset + start, offset + start + length, offset + target, depth
