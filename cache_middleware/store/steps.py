"""What a body got last from the cache, and so may have failed on."""

from collections.abc import Callable

_MOST_ENTRIES = 256


class LastStep:
    """One call, or all that ran side by side, as in a gather, a group or a batch."""

    def __init__(self) -> None:
        self._drops: list[Callable[[], object]] = []
        self._open_calls: set[object] = set()
        self._is_over = self._has_failed = False

    def begin_call(self, call: object) -> None:
        self.end()
        self._open_calls.add(call)

    def end_call(self, call: object) -> None:
        self._open_calls.discard(call)

    def end(self) -> None:
        """Unless a call is under way, whatever is added next belongs to another step."""
        self._is_over |= not self._open_calls

    def add(self, drop: Callable[[], object] | None) -> None:
        """None is a call that left no entry. It is the likelier cause, so the others stay."""
        if self._is_over:
            self._drops, self._is_over, self._has_failed = [], False, False
        self._has_failed |= drop is None
        if drop is None or self._has_failed:
            self._drops = []
        elif len(self._drops) < _MOST_ENTRIES:
            self._drops.append(drop)

    def drop_entries(self) -> None:
        drops, self._drops = self._drops, []
        for drop in drops:
            drop()
