"""The parts of pandas' tables, indexes, arrays and scalars.

These run only for a class of pandas, so pandas and numpy are imported already.
"""

import sys
from collections.abc import Callable
from typing import Any


def _pandas() -> Any:
    return sys.modules["pandas"]


def _column(holder: Any) -> Any:
    """The values of a series or an index: an array of numpy or pandas, or a list of objects."""
    if not isinstance(holder.dtype, sys.modules["numpy"].dtype):
        return holder.array
    return holder.tolist() if holder.dtype.kind == "O" else holder.to_numpy()


def _typed(column: Any) -> dict[str, Any]:
    """Arguments with which pandas infers nothing from the values."""
    if type(column) is list:
        column = sys.modules["numpy"].fromiter(column, object, len(column))
    return {"data": column, "dtype": column.dtype}


def _labels(table: Any) -> list[Any]:
    return [table.index, table.attrs, table.flags.allows_duplicate_labels]


def _labelled(table: Any, index: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    table.index, table.attrs = index, attrs
    table.flags.allows_duplicate_labels = allows_duplicates
    return table


def _build_frame(cls: Any, names: Any, columns: list[Any], index: Any, *labels: Any) -> Any:
    series = {at: _pandas().Series(**_typed(column)) for at, column in enumerate(columns)}
    frame = cls(series, index=range(len(index)))
    frame.columns = names
    return _labelled(frame, index, *labels)


def _index_parts(index: Any) -> list[Any]:
    return [_column(index), index.name]


def _build_index(cls: Any, column: Any, name: Any) -> Any:
    return _pandas().Index(**_typed(column), name=name, tupleize_cols=False)


def _time_index_parts(index: Any) -> list[Any]:
    if index.freq != _pandas().tseries.frequencies.to_offset(index.freqstr):
        raise ValueError("a frequency that its name does not describe")
    return [_column(index), index.name, index.freqstr]


def _masked_parts(array: Any) -> list[Any]:
    return [array.to_numpy(array.dtype.numpy_dtype, na_value=0), array.isna()]


def _string_parts(array: Any) -> list[Any]:
    return [
        array.to_numpy(object, na_value=None).tolist(),
        array.dtype.storage,
        array.dtype.na_value,
    ]


def _build_strings(cls: Any, texts: list[str | None], storage: str, missing: Any) -> Any:
    return _pandas().array(texts, _pandas().StringDtype(storage, missing))


def _in_zone(naive: Any, zone: Any) -> Any:
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


def _construct(cls: Any, *parts: Any) -> Any:
    return cls(*parts)


# By class name: a function that gives the parts, and one that builds from the class and the parts.
FORMS: dict[str, tuple[Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "DataFrame": (
        lambda frame: [
            frame.columns,
            [_column(each) for _, each in frame.items()],
            *_labels(frame),
        ],
        _build_frame,
    ),
    "Series": (
        lambda series: [_column(series), series.name, *_labels(series)],
        lambda cls, column, name, *labels: _labelled(cls(**_typed(column), name=name), *labels),
    ),
    **dict.fromkeys(
        ["Index", "CategoricalIndex", "IntervalIndex", "PeriodIndex"], (_index_parts, _build_index)
    ),
    **dict.fromkeys(
        ["DatetimeIndex", "TimedeltaIndex"],
        (_time_index_parts, lambda cls, column, name, freq: cls(column, name=name, freq=freq)),
    ),
    "RangeIndex": (
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda cls, start, stop, step, name: cls(start, stop, step, name=name),
    ),
    "MultiIndex": (
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda cls, levels, codes, names: cls(levels, codes, names=names),
    ),
    **dict.fromkeys(["IntegerArray", "FloatingArray", "BooleanArray"], (_masked_parts, _construct)),
    **dict.fromkeys(["StringArray", "ArrowStringArray"], (_string_parts, _build_strings)),
    "Categorical": (
        lambda array: [array.codes, array.categories, array.ordered],
        lambda cls, *parts: cls.from_codes(*parts),
    ),
    "DatetimeArray": (
        lambda array: [array.to_numpy(f"M8[{array.unit}]"), array.tz],
        lambda cls, moments, zone: _in_zone(_pandas().array(moments), zone),
    ),
    "PeriodArray": (
        lambda array: [array.asi8, str(array.dtype)],
        lambda cls, ordinals, dtype: cls(ordinals, dtype=_pandas().PeriodDtype(dtype)),
    ),
    "IntervalArray": (
        lambda array: [array.left, array.right, array.closed],
        lambda cls, *parts: cls.from_arrays(*parts),
    ),
    "Timestamp": (
        lambda moment: [moment.asm8, moment.tz],
        lambda cls, moment, zone: _in_zone(cls(moment), zone),
    ),
    "Timedelta": (lambda span: [span.asm8], _construct),
    "NAType": (lambda _: [], lambda _: _pandas().NA),
    "NaTType": (lambda _: [], lambda _: _pandas().NaT),
}
