import sys
import zlib
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from enum import IntEnum

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_middleware import ConfigurationError, register_type
from cache_middleware.core import codec
from cache_middleware.core.codec import DecodingError, EncodingError
from tests.core.values import picture, seeded, values


class ForeignZone(tzinfo):
    def utcoffset(self, moment):
        return timedelta(0)


def circular():
    items = []
    items.append((items,))
    return items


def nested(depth, wrap):
    value = None
    for _ in range(depth):
        value = wrap([value])
    return value


@seeded
@given(values)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    assert picture(codec.decode(codec.encode(value))) == picture(value)


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        -0.0,
        1 + 2j,
        "\ud800",
        (),
        [[], ()],
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(["a", "bc"]),
        np.array(5.0),
        np.empty((0, 3)),
        np.float32(1.5),
        np.float64(1.5),
        np.datetime64("2027-01-02"),
        nested(200, tuple),
    ],
    ids=lambda value: type(value).__name__,
)
def test_odd_values_come_back(value):
    assert picture(codec.decode(codec.encode(value))) == picture(value)


def test_an_integer_of_any_length_comes_back():
    assert codec.decode(codec.encode(-(7**20_000))) == -(7**20_000)


@pytest.mark.parametrize(
    "value",
    [
        object(),
        OrderedDict(a=1),
        namedtuple("Point", "x")(1),
        IntEnum("Level", "LOW").LOW,
        bytearray(b"x"),
        {"deep": [({"er": memoryview(b"x")},)]},
        [msgpack.ExtType(0, b"t"), 1],
        {memoryview(b"as a key"): 1},
        {"a": {"b": bytearray(b"x")}},
        msgpack.Timestamp(1),
        np.array([object()]),
        np.ma.array([1]),
        np.str_("nul\0"),
        datetime(2027, 1, 2, tzinfo=ForeignZone()),
        circular(),
        nested(5000, list),
        nested(5000, tuple),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_come_back_changed_is_refused(value):
    with pytest.raises(EncodingError):
        codec.encode(value)


@seeded
@given(values, st.data())
def test_any_damage_is_noticed(value, data):
    stored = bytearray(codec.encode(value))
    stored[data.draw(st.integers(0, len(stored) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(DecodingError):
        codec.decode(bytes(stored))


def test_stored_bytes_cannot_cause_an_import():
    body = b"x" + msgpack.packb([msgpack.ExtType(0, b"user:antigravity.fly")])
    with pytest.raises(DecodingError, match="register_type"):
        codec.decode(zlib.crc32(body).to_bytes(4) + body)
    assert "antigravity" not in sys.modules


def test_a_registered_type_comes_back_but_its_subclass_is_refused():
    @dataclass
    class Money:
        parts: tuple

    class Debt(Money):
        pass

    register_type(Money, "test-money", encode=lambda money: money.parts, decode=Money)

    assert codec.decode(codec.encode([Money((1, "EUR"))])) == [Money((1, "EUR"))]
    with pytest.raises(EncodingError, match="Debt"):
        codec.encode(Debt((1, "EUR")))
    with pytest.raises(ConfigurationError, match="test-money"):
        register_type(Debt, "test-money", encode=str, decode=Debt)


def test_a_reloaded_class_replaces_its_former_self():
    old, new = (type("Reloaded", (), {}) for _ in range(2))
    for cls in (old, new):
        register_type(cls, "test-reloaded", encode=lambda _: None, decode=lambda _, c=cls: c())

    assert type(codec.decode(codec.encode(new()))) is new
    with pytest.raises(EncodingError):
        codec.encode(old())
