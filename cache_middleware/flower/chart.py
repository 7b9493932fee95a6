"""The geometry of the chart of calls by the minute."""

from typing import Any, NamedTuple

from cache_middleware.store.activity import OUTCOMES

_SPANS = (15, 30, 60)  # minutes; the shortest that holds every call is drawn


class Chart(NamedTuple):
    minutes: list[dict[str, Any]]
    top: int  # calls at the top of the axis
    totals: dict[str, int]


def chart(minutes: list[dict[str, Any]]) -> Chart:
    calls = [sum(minute[outcome] for outcome in OUTCOMES) for minute in minutes]
    span = next(span for span in _SPANS if not any(calls[:-span]))
    totals = {outcome: sum(minute[outcome] for minute in minutes) for outcome in OUTCOMES}
    return Chart(minutes[-span:], _round_up(max(calls)), totals)


def _round_up(calls: int) -> int:
    """To a round number whose half is round too."""
    power = int(10 ** max(0, len(str(calls)) - 2))
    steps = (4, 10, 12, 16, 20, 30, 40, 50, 60, 80, 100)
    return next(step * power for step in steps if step * power >= calls)
