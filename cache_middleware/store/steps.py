"""What a body read last from the cache, and so may have failed on."""

from cache_middleware.store.values import Source

_MOST_ENTRIES = 256


class LastStep:
    """One call, or all that ran side by side, as in a gather, a group or a batch."""

    def __init__(self) -> None:
        self.entries: dict[Source, None] = {}
        self._open = 0
        self._is_over = self._has_failed = False

    def begin_call(self) -> None:
        self._is_over |= not self._open
        self._open += 1

    def end_call(self) -> None:
        self._open -= 1

    def add(self, entry: Source | None) -> None:
        """None is a call that left no entry. It is the likelier cause, so the others stay."""
        if self._is_over:
            self.entries, self._is_over, self._has_failed = {}, False, False
        self._has_failed |= entry is None
        if entry is None or self._has_failed:
            self.entries = {}
        elif len(self.entries) < _MOST_ENTRIES:
            self.entries[entry] = None
