"""The checks of a run without faults: no needless run, wait or error."""

from collections import defaultdict
from functools import cache
from itertools import pairwise

from tests.chaos.lineage import IN_TRANSIT, NEVER

# Errors that belong to one call, and leave its followers nothing.
_INTERRUPTIONS = ("CancelledError", "SoftTimeLimitExceeded", "SystemExit")


class Sharing:
    def __init__(self, lineage):
        self._lineage, self._policies = lineage, lineage.policies
        self._calls = {call.id: call for call in lineage.history.calls}
        self._cancelled, self._waits = defaultdict(list), defaultdict(list)
        for call in lineage.history.calls:
            if call.state == "CANCELLED" and call.way == "async":  # it may have had the lead
                self._cancelled[lineage.key(call)].append((call.made, call.answered))
            if call.way == "acall" or call.reader:
                self._waits[lineage.key(call)].append(call)
        self._is_released = cache(self._is_released)

    def repeated_runs(self):
        """A second run needs the first one's lifetime to be over, or something to have ended it.

        So a stale entry has one renewal, and a remembered error one run.
        """
        for runs in self._lineage.runs_by_key():
            if not self._policies[runs[0].task].is_cached:
                continue
            for first, second in pairwise(run for run in runs if not run.is_bypassed):
                if not (
                    second.began >= (first.ended or NEVER) + first.lifetime
                    or self._may_be_gone(first, second.began)
                    or self._is_released(second.id)
                    or self._is_disturbed(second, second.began)
                ):
                    yield f"{second} repeated {first}"

    def stale_unused(self):
        """While a stale value stands, no call waits for a run, or fails with one."""
        for call, run in self._lineage.answers():
            policy = self._policies[run.task]
            window = policy.stale_while_refresh or (policy.stale_if_error if run.error else 0)
            if not window or run.is_bypassed or (run.left or NEVER) < call.made:
                continue
            old = self._latest_value(call)
            is_standing = old and call.answered < old.ended + policy.ttl + window
            has_waited = run.error or run.call == call.id
            if is_standing and has_waited and not self._may_be_gone(old, call.answered):
                yield f"{call} got {run}, where {old} should have answered"

    def unrenewed(self):
        """A stale answer in the first half of its window leads to a run within the window."""
        for call, run in self._lineage.answers():
            policy = self._policies[run.task]
            if not policy.stale_while_refresh or run.error or run.left is None:
                continue
            window_ends = run.ended + policy.ttl + policy.stale_while_refresh
            if run.left + policy.ttl < call.made < window_ends - policy.stale_while_refresh / 2:
                later = (each for each in self._lineage.runs_of(run) if not each.is_bypassed)
                is_renewed = any(run.began < each.began < window_ends for each in later)
                is_excused = self._may_be_gone(run, window_ends) or self._is_held_back(call, run)
                if not (is_renewed or is_excused):
                    yield f"{call} got the stale {run}, and no run followed"

    def _is_held_back(self, call, run):
        """A renewal is lost with a cancelled caller. The next waits a second, then twice that."""
        went_stale = run.ended + run.lifetime
        cancelled = self._cancelled[self._lineage.key(run)]
        lost = [end for start, end in cancelled if went_stale < end and start < call.answered]
        return bool(lost) and call.made < max(lost) + IN_TRANSIT + 2 ** (len(lost) - 1)

    def _latest_value(self, call):
        runs = [run for run in self._lineage.runs_of(call) if not (run.error or run.is_bypassed)]
        return next((run for run in reversed(runs) if (run.left or NEVER) < call.made), None)

    def _may_be_gone(self, run, moment):
        """Whether its entry or flight may have ended by then, other than by its own expiry."""
        return self._is_released(run.id) or self._is_spoiled(run, moment)

    def _is_released(self, id):
        """Whether it may have followed a flight that left nothing, and so run by itself."""
        run = self._lineage.runs[id]
        return any(
            other.began < run.began
            and self._made(run) < (other.left or NEVER)
            and not other.is_bypassed
            and self._is_spoiled(other, other.left or NEVER)
            for other in self._lineage.runs_of(run)
        )

    def _is_spoiled(self, run, moment):
        is_own_error = run.error in _INTERRUPTIONS or (run.error and not run.is_queued)
        is_overdue = (run.ended or NEVER) - run.entered > self._lineage.history.max_wait
        if (is_own_error and not run.lifetime) or is_overdue or not run.holds_lease:
            return True
        if self._is_disturbed(run, moment) or self._is_split_by_user(run, moment):
            return True
        return any(
            source.is_bypassed
            or source.error
            or source.ended + source.lifetime <= moment
            or self._may_be_gone(source, moment)
            for source in self._lineage.sources(run.id)
        )

    def _is_disturbed(self, run, moment):
        """By an invalidation or a cancelled leader, between the run's call and the moment."""
        spans = [(each.sent, each.returned) for each in self._lineage.invalidations_of(run)]
        spans += [each for each in self._cancelled[self._lineage.key(run)] if each[0] < run.began]
        return any(start <= moment and self._made(run) <= (end or 0) for start, end in spans)

    def _is_split_by_user(self, run, moment):
        """Once a run of a shared key has read a user's own data, users share none for its `ttl`."""
        key = self._lineage.key
        return self._policies[run.task].scope != "user" and any(
            key(source)[1] is not None
            for other in self._lineage.runs_of(run)
            if other.began <= moment and self._made(run) < (other.left or NEVER) + other.lifetime
            for source in self._lineage.sources(other.id)
        )

    def _made(self, run):
        """The run of a call whose id is not known may be that of any which was waiting."""
        if call := self._calls.get(run.call):
            return call.made
        waits = self._waits[self._lineage.key(run)] if run.is_queued and run.call else ()
        made = (each.made for each in waits if run.began < self._waited_until(each))
        return min(run.entered, min(made, default=NEVER))

    def _waited_until(self, call):
        """The message of a call that was cancelled goes on waiting."""
        is_cancelled = call.state == "CANCELLED"
        return (call.answered or NEVER) + is_cancelled * self._lineage.history.max_wait
