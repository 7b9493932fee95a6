"""Values as msgpack, so that a hit equals a miss in value and in type.

A value of an extension type is packed as a list whose head names the type. Names are only looked
up in the table below, or among the classes already imported: stored bytes never cause an import.
"""

import gc
import sys
import zlib
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack

from cache_middleware.core import classes
from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption
from cache_middleware.core.objects import form_of

T = TypeVar("T")
Describe = Callable[[Any], list[Any]]

_PLAIN, _EXTENDED = b"p", b"x"
_CHECKSUM_BYTES = 4
_LARGE = 1024 * 1024
_BY_TABLE, _BY_CLASS = 0, 1  # the codes of markers
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = frozenset({list, dict})
# msgpack packs these without asking us, and they come back as something else.
_IMPOSTORS = frozenset({bytearray, memoryview, msgpack.ExtType, msgpack.Timestamp})


class EncodingError(CacheError):
    """A value has no faithful encoding. The message names its type, never its content."""


class DecodingError(CacheError):
    """Stored bytes are damaged, or hold a type that this process lacks or that has changed."""


class _Builder(NamedTuple):
    build: Callable[..., Any]


_extensions: dict[type, tuple[msgpack.ExtType, Callable[[Any], Iterable[Any]]]] = {}
_builders: dict[bytes, _Builder] = {}


def register_type(
    cls: type[T], name: str, *, encode: Callable[[T], Any], decode: Callable[[Any], T]
) -> None:
    """Let results and arguments of exactly this class be cached.

    `encode` gives any cacheable value, from which `decode` rebuilds an equal object. Entries
    refer to `name`, so keep it across releases and register it in every process.
    """
    marker = type_marker(f"user:{name}")
    if cls in _SCALARS | _IMPOSTORS | _CONTAINERS:
        raise ConfigurationError(f"register_type cannot change how {cls.__name__} is stored")
    for other in [other for other, (taken, _) in _extensions.items() if taken == marker]:
        if (other.__module__, other.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ConfigurationError(f"register_type: the name {name!r} belongs to another class")
        del _extensions[other]  # its module has been reloaded
    _extend(cls, f"user:{name}", lambda value: [encode(value)], decode)


def encode(value: Any, describer: Describe | None = None) -> bytes:
    """A checksum, a format byte and the packed value."""
    packed, extended = pack(value, describer or describe)
    kind = _EXTENDED if extended else _PLAIN
    checksum = zlib.crc32(packed, zlib.crc32(kind))
    return b"".join((checksum.to_bytes(_CHECKSUM_BYTES), kind, packed))


def decode(stored: bytes) -> Any:
    body = memoryview(stored)[_CHECKSUM_BYTES:]
    if not body or zlib.crc32(body).to_bytes(_CHECKSUM_BYTES) != stored[:_CHECKSUM_BYTES]:
        raise DecodingError("its checksum is wrong")
    # Other threads, such as an event loop's, can take the GIL only while a hook runs.
    is_large = len(body) > _LARGE
    try:
        return msgpack.unpackb(
            body[1:],
            strict_map_key=False,
            unicode_errors="surrogatepass",
            ext_hook=_find_builder,
            list_hook=_build if is_large or body[:1] == _EXTENDED else None,
            object_hook=(lambda mapping: mapping) if is_large else None,
        )
    except Exception as error:
        if is_interruption(error) or isinstance(error, DecodingError):
            raise
        raise DecodingError(f"rebuilding it raised {type(error).__name__}") from error


def is_plain(stored: bytes) -> bool:
    """Whether an encoded value holds only scalars, lists and dicts."""
    return stored.startswith(_PLAIN, _CHECKSUM_BYTES)


def pack(value: Any, describe: Describe) -> tuple[bytes, bool]:
    """The packed value, and whether any part of it needed `describe`."""
    descriptions: list[Any] = []

    def default(part: Any) -> list[Any]:
        description = describe(part)
        descriptions.extend(description[1:] or [None])
        return description

    try:
        packed: bytes = msgpack.Packer(
            default=default, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
        ).pack(value)
    except Exception as error:
        if is_interruption(error) or isinstance(error, EncodingError):
            raise
        raise EncodingError("a value that is circular, too deep or failed to encode") from error
    is_flat = type(value) is list and _SCALARS.issuperset(map(type, value))  # as most keys are
    if not (is_flat or type(value) in _SCALARS):
        _refuse_impostors(
            [*value, *descriptions] if type(value) is list else [value, *descriptions]
        )
    return packed, bool(descriptions)


def describe(value: Any) -> list[Any]:
    """The marker of a value's extension type, then the parts that rebuild it."""
    if description := describe_listed(value):
        return description
    cls: type = type(value)
    if form := form_of(cls):
        return [_class_marker(cls), *form.parts(value)]
    raise unknown_type(cls)


def describe_listed(value: Any) -> list[Any] | None:
    """The same, but only for the types that are built in or registered."""
    cls = type(value)
    if cls in _extensions:
        marker, parts = _extensions[cls]
        return [marker, *parts(value)]
    numpy = sys.modules.get("numpy")  # importing it would cost every process 100 ms
    if numpy and (cls is numpy.ndarray or isinstance(value, numpy.generic)):
        dtype = value.dtype
        shape = list(value.shape) if cls is numpy.ndarray else None
        kinds = "biufcmM" if shape is None else "biufcmMSU"  # a lone string loses trailing NULs
        if dtype.kind in kinds and dtype.itemsize and dtype.metadata is None:
            return [_NUMPY, dtype.str, shape, value.tobytes()]
    return None


def unknown_type(cls: type) -> EncodingError:
    return EncodingError(f"a value of type {cls.__module__}.{cls.__qualname__}")


def type_marker(name: str) -> msgpack.ExtType:
    return msgpack.ExtType(_BY_TABLE, name.encode())


def built_by(name: str, build: Callable[..., Any]) -> msgpack.ExtType:
    """The marker of the descriptions whose parts `build` takes."""
    _builders[name.encode()] = _Builder(build)
    return type_marker(name)


@lru_cache(maxsize=4096)
def _class_marker(cls: type) -> msgpack.ExtType:
    if not classes.is_importable(cls):
        raise EncodingError(f"{unknown_type(cls)}, whose class is not at a module's top level")
    return msgpack.ExtType(_BY_CLASS, msgpack.packb(classes.name_of(cls)))


def _refuse_impostors(level: list[Any]) -> None:
    while not (types := set(map(type, level))) <= _SCALARS:
        if impostors := types & _IMPOSTORS:
            raise EncodingError(f"a value of type {impostors.pop().__name__}")
        if not types <= _SCALARS | _CONTAINERS:  # `describe` has listed the parts of the others
            level = [part for part in level if type(part) in _CONTAINERS]
        level = gc.get_referents(*level)  # all of their items, at the speed of C


def _find_builder(code: int, name: bytes) -> _Builder:
    if code == _BY_CLASS:
        try:
            form = form_of(classes.find(msgpack.unpackb(name)))
        except LookupError as error:
            raise DecodingError(f"its class {error}") from None
        if form is None:
            raise DecodingError("its class can no longer be rebuilt")
        return _Builder(form.build)
    if name not in _builders:
        raise DecodingError("it holds a type that this process lacks: call register_type here too")
    return _builders[name]


def _build(items: list[Any]) -> Any:
    if items and type(items[0]) is _Builder:
        return items[0].build(*items[1:])
    return items


def _extend(
    cls: type, name: str, parts: Callable[[Any], Iterable[Any]], build: Callable[..., Any]
) -> None:
    _extensions[cls] = built_by(name, build), parts


def _build_numpy(dtype: str, shape: list[int] | None, data: bytes) -> Any:
    import numpy

    flat = numpy.frombuffer(data, dtype).copy()
    return flat[0] if shape is None else flat.reshape(shape)


def _zone_parts(zone: ZoneInfo) -> list[str]:
    if zone.key is None:
        raise EncodingError("a time zone that was read from a file")
    return [zone.key]


def _time_parts(moment: time | datetime) -> list[Any]:
    return [moment.hour, moment.minute, moment.second, moment.microsecond, moment.tzinfo]


_NUMPY = built_by("numpy", _build_numpy)
_extend(tuple, "t", iter, lambda *items: items)
_extend(set, "set", iter, lambda *items: set(items))
_extend(frozenset, "frozenset", iter, lambda *items: frozenset(items))
_extend(int, "int", lambda number: [hex(number)], lambda digits: int(digits, 16))
_extend(complex, "complex", lambda number: [number.real, number.imag], complex)
_extend(Decimal, "decimal", lambda number: [str(number)], Decimal)
_extend(UUID, "uuid", lambda uuid: [uuid.bytes], lambda raw: UUID(bytes=raw))
_extend(date, "date", lambda day: [day.toordinal()], date.fromordinal)
_extend(timedelta, "timedelta", lambda t: [t.days, t.seconds, t.microseconds], timedelta)
_extend(timezone, "timezone", lambda zone: zone.__getinitargs__(), timezone)
_extend(ZoneInfo, "zone", _zone_parts, ZoneInfo)
_extend(
    time,
    "time",
    lambda moment: [moment.fold, *_time_parts(moment)],
    lambda fold, *parts: time(*parts, fold=fold),
)
_extend(
    datetime,
    "datetime",
    lambda moment: [moment.fold, moment.year, moment.month, moment.day, *_time_parts(moment)],
    lambda fold, *parts: datetime(*parts, fold=fold),
)
