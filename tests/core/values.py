"""Generated values, and an equality that also looks at types."""

from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from pydantic import BaseModel

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)

zones = st.sampled_from(
    [None, UTC, timezone(timedelta(hours=-3, minutes=30), "odd"), ZoneInfo("Europe/Paris")]
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**80), 2**80),
    st.floats(allow_nan=False),
    st.text(st.characters(), max_size=5),
    st.binary(max_size=5),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=zones),
    st.timedeltas(),
)
hashables = st.recursive(
    scalars, lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3), max_leaves=4
)
values = st.recursive(
    hashables,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.sets(hashables, max_size=3),
        st.dictionaries(hashables, inner, max_size=3),
    ),
    max_leaves=8,
)


def picture(value):
    """Equal for two values only if no program could tell them apart."""
    if isinstance(value, list | tuple):
        return type(value), [picture(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(picture(item)) for item in value)
    if isinstance(value, dict):
        return dict, [(picture(key), picture(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.shape, value.tobytes(), value.flags.writeable
    if isinstance(value, datetime | time):
        return type(value), repr(value), value.fold
    if isinstance(value, BaseModel):
        return type(value), picture(BaseModel.__getstate__(value))
    return type(value), repr(value)
