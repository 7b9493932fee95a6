"""Questions about a history that several checks ask. It imports nothing of the cache."""

from collections import defaultdict
from functools import cache

NEVER = float("inf")
IN_TRANSIT = 0.5  # for a command that its sender no longer waits for


class Lineage:
    def __init__(self, history):
        self.history, self.policies = history, history.policies
        self.runs = {run.id: run for run in history.runs}
        self._reads, self._by_key = defaultdict(list), defaultdict(list)
        for call in history.calls:
            if call.reader and call.got in self.runs:
                self._reads[call.reader].append(call.got)
        for run in sorted(history.runs, key=lambda run: run.began):
            self._by_key[self.key(run)].append(run)
        self._covering = {}
        self.sources = cache(self.sources)

    def answers(self):
        """Each call that got something of a known run, with that run."""
        return ((each, self.runs[each.got]) for each in self.history.calls if each.got in self.runs)

    def sources(self, id):
        """The runs that a run's value was made from, to any depth."""
        ids = {inner.id for read in self._reads[id] for inner in self.sources(read)}
        return [self.runs[each] for each in ids.union(self._reads[id])]

    def with_sources(self, run):
        return [run, *self.sources(run.id)]

    def key(self, call_or_run):
        each, scope = call_or_run, self.policies[call_or_run.task].scope
        tenant, user = (None if scope == "global" else each.tenant), each.user
        return tenant, (user if scope == "user" else None), each.task, each.doc

    def runs_of(self, call_or_run):
        """All runs of its key, in the order in which they began."""
        return self._by_key[self.key(call_or_run)]

    def runs_by_key(self):
        return list(self._by_key.values())

    def invalidations_of(self, run):
        name = run.tenant, run.user, run.task, run.doc
        if name not in self._covering:
            self._covering[name] = [i for i in self.history.invalidations if self._covers(i, run)]
        return self._covering[name]

    def stored_by(self, run):
        """When its lifetime had surely begun. A server that stalls runs a command late."""
        moment = run.left
        for fault in self.history.faults:
            is_meanwhile = (run.ended or NEVER) < fault.over and fault.at < (moment or NEVER)
            if is_meanwhile and (moment is None or fault.kind == "freeze_cache"):
                moment = max(moment or 0, fault.over + IN_TRANSIT)
        return moment or NEVER

    def _covers(self, invalidation, run):
        each = invalidation
        if self.policies[run.task].scope == "global" and not each.user:  # any tenant's, no purge
            is_in_reach = bool(each.task or each.tag)
        else:
            is_in_reach = each.tenant == run.tenant and each.user in (None, run.user)
        is_named = each.task in (None, run.task) and each.doc in (None, run.doc)
        return is_in_reach and is_named and each.tag in (None, *run.tags)
