"""What `celery cache doctor` checks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

from kombu.exceptions import OperationalError
from redis import RedisCluster, ResponseError

from cache_middleware.admin import details, formats, savings
from cache_middleware.admin.commands.trial import try_out
from cache_middleware.celery.addresses import backend_address, broker_address
from cache_middleware.celery.cache import TaskCache
from cache_middleware.celery.startup import checked_pipelines
from cache_middleware.celery.versions import SETTINGS_FIX, ask_versions
from cache_middleware.core.errors import CacheError, CacheUnavailableError, ConfigurationError
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.keys.versions import Version
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store import activity
from cache_middleware.store.reports import Report
from cache_middleware.store.server import Server
from cache_middleware.store.statistics import read_tenants
from cache_middleware.store.status import FULL_SHARE

_OLDEST_REDIS = 7
_NAMES_SHOWN = 5
# Reasons that were asked for, or that have a check of their own.
_UNREMARKABLE = ("bypass", "disabled", "no_tenant")


class Finding(NamedTuple):
    """A warning is for what may be over by now, or intended. Only a problem fails the command."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None


def examine(cache: TaskCache, timeout: float) -> Iterator[Finding]:
    try:
        pipelines = checked_pipelines(cache.app)
    except ConfigurationError as error:
        yield Finding("tasks", "problem", "No worker can start", str(error))
        return
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "tasks": partial(_tasks, cache, pipelines),
        "server": partial(_server, cache),
        "caching": partial(_caching, cache),
        "eviction": partial(_eviction, cache),
        "encryption": partial(_encryption, cache),
        "sweep": partial(_sweep, cache),
        "tenants": partial(_tenants, cache),
        "uncached": partial(_uncached, cache),
        "embedder": partial(_embedders, pipelines),
        "workers": partial(_workers, cache, pipelines, timeout),
    }
    for name, check in checks.items():
        try:
            yield from check()
        except CacheUnavailableError as error:
            if name == "server":
                fix = "start the server, or correct task_cache_url and the user's permissions"
                yield Finding(name, "problem", f"It does not answer ({error})", fix)
            else:
                yield Finding(
                    name, "warning", "Not fully checked, since Redis does not answer or refuses"
                )


def _tasks(cache: TaskCache, pipelines: list[Pipeline]) -> Iterator[Finding]:
    if not pipelines:
        fix = "give a task the option cache=Exact(), and list its module in the app's `include`"
        yield Finding("tasks", "problem", "No task is cached", fix)
        return
    yield Finding(
        "tasks", "ok", f"{formats.counted(len(pipelines), 'task is', 'tasks are')} cached"
    )
    for task in sorted(activity.read_disabled(cache.store)):
        yield Finding("tasks", "warning", f"{task} is off", f"run `celery cache enable {task}`")


def _server(cache: TaskCache) -> Iterator[Finding]:
    for node in _nodes(cache.store.server):
        if not {"redis_version", "used_memory", "maxmemory"} <= node.keys():
            detail = "INFO does not tell its version and memory, so the cache cannot see it fill up"
            yield Finding(
                "server", "warning", detail, "keep task_cache_max_total_bytes well below its size"
            )
            continue
        valkey, redis = node.get("valkey_version"), str(node["redis_version"])
        used, most = node["used_memory"], node["maxmemory"]
        detail = f"{f'Valkey {valkey}' if valkey else f'Redis {redis}'}, using {formats.size(used)}"
        detail += f" of {formats.size(most)}" if most else ""
        if int(redis.partition(".")[0]) < _OLDEST_REDIS:
            yield Finding("server", "problem", detail, "upgrade to Redis 7 or later, or Valkey")
        elif node.get("role") == "slave":
            fix = "point task_cache_url at the primary, or at its Sentinels"
            yield Finding("server", "problem", f"{detail}, is a replica", fix)
        elif most and used > FULL_SHARE * most:
            fix = "raise maxmemory, or lower task_cache_max_total_bytes"
            yield Finding(
                "server",
                "problem",
                f"{detail}, more than the cache can make up for by evicting",
                fix,
            )
        else:
            yield Finding("server", "ok", detail)


def _caching(cache: TaskCache) -> Iterator[Finding]:
    cache.store.server.call("PING", ignore_breaker=True)  # an outage is another check's to report
    if failure := try_out(cache.store):
        yield Finding("caching", "problem", f"{failure.step} fails ({failure.cause})", failure.fix)
    else:
        yield Finding("caching", "ok", "A store, a hit and an invalidation work")


def _eviction(cache: TaskCache) -> Iterator[Finding]:
    """The cache may lose any key. The broker and the result backend may not."""
    addresses = {"broker": broker_address(cache.app), "result backend": backend_address(cache.app)}
    risks = [
        (role, node["maxmemory_policy"])
        for role, address in addresses.items()
        for node in (_nodes(Server(address)) if address else ())
        if _evicts(node)
    ]
    for role, policy in risks:
        detail = f"The {role}'s server evicts by {policy}, which can lose tasks or results"
        fix = "run `CONFIG SET maxmemory-policy noeviction` on it, and keep that in its config"
        yield Finding("eviction", "problem", detail, fix)
    if not risks:
        policies = {node.get("maxmemory_policy", "unknown") for node in _nodes(cache.store.server)}
        detail = f"The cache server's policy is {_some(policies)}, and no task can be evicted"
        yield Finding("eviction", "ok", detail)


def _encryption(cache: TaskCache) -> Iterator[Finding]:
    try:
        cache.store.fleet.check_key()
    except ConfigurationError as error:
        yield Finding("encryption", "problem", "No worker can start", str(error))
    else:
        if cache.store.cipher.is_on and cache.store.fleet.view().has_key:
            yield Finding("encryption", "ok", "It is on, and this process has the key in use")


def _sweep(cache: TaskCache) -> Iterator[Finding]:
    sweep, now = activity.read_sweep(cache.store), activity.server_time(cache.store)
    detail = f"The last was {formats.ago(now - sweep.at)}" if sweep else "None has run"
    if details.is_overdue(sweep, now, cache.settings.sweep_interval):
        queue = cache.settings.sweep_queue or cache.app.conf.task_default_queue
        every = formats.duration(cache.settings.sweep_interval)
        fix = f"run `celery beat`, which sends one every {every}, and a worker on the queue {queue}"
        yield Finding("sweep", "problem", detail, fix)
    else:
        yield Finding("sweep", "ok", detail)


def _tenants(cache: TaskCache) -> Iterator[Finding]:
    store, nobody = cache.store, [cache.store.keyspace.of(None)]
    now = activity.server_time(store)
    rings = (pulse.ring for pulse in activity.read_pulses(store, nobody, now))
    calls = sum(minute["uncached"] for minute in activity.calls_by_minute(rings, now).values())
    if calls <= 0:
        yield Finding("tenants", "ok", "No call of the last hour lacked a tenant")
        return
    tasks = {call.task for call in activity.read_recent(store, nobody, 50)}
    detail = f"{formats.counted(calls, 'call', 'calls')} of the last hour had none ({_some(tasks)})"
    fix = "make such calls inside `with tenant(name)`, or set task_cache_default_tenant"
    yield Finding("tenants", "problem", detail, fix)


def _uncached(cache: TaskCache) -> Iterator[Finding]:
    total = savings.merged(read_tenants(cache.store, cache.store.namespaces()))
    for row in savings.uncached_rows(total):
        if row["reason"] not in _UNREMARKABLE:
            calls = formats.counted(row["calls"], "call", "calls")
            cause, _, fix = row["advice"].partition(". ")
            yield Finding("uncached", "warning", f"{calls} of {row['task']}: {cause}", fix or None)


def _embedders(pipelines: list[Pipeline]) -> Iterator[Finding]:
    policies = [each.plan.policy for each in pipelines if isinstance(each.plan.policy, Semantic)]
    if not policies:
        yield Finding("embedder", "ok", "No task matches by meaning")
    for name, embedder in {policy.embedder.name: policy.embedder for policy in policies}.items():
        try:
            embedder.prepare()
            width = len(embedder.embed("Does the embedder work?"))
        except CacheError as error:
            yield Finding("embedder", "problem", f"{name} fails on this machine", str(error))
        else:
            yield Finding("embedder", "ok", f"{name} gives {width} dimensions on this machine")
    for prepare in filter(None, {getattr(policy.verify, "prepare", None) for policy in policies}):
        try:
            prepare()
        except CacheError as error:
            yield Finding("embedder", "problem", "The verifier fails on this machine", str(error))


def _workers(cache: TaskCache, pipelines: list[Pipeline], timeout: float) -> Iterator[Finding]:
    try:
        reports = ask_versions(cache, timeout)
    except OperationalError as error:
        fix = "start the broker, or correct broker_url"
        yield Finding("workers", "problem", f"The broker does not answer ({error})", fix)
        return
    ours = {each.plan.task: each.plan.release for each in pipelines}
    faults: dict[tuple[str, str], set[str]] = defaultdict(set)
    for worker, report in reports.items():
        if found := _fault(report, cache.store.keyspace.root, ours):
            faults[found].add(worker)
    described = {
        worker: Report.parse(each["report"]) for worker, each in reports.items() if "report" in each
    }
    for worker, other in combinations(described, 2):
        if names := described[worker].differing_settings(described[other]):
            fault = f"Sharing a queue but no entries, since they differ in {_some(names)}"
            faults[fault, SETTINGS_FIX] |= {worker, other}
    for (fault, fix), workers in faults.items():
        yield Finding("workers", "problem", f"{fault}: {_some(workers)}", fix)
    if not reports:
        fix = "start one, or raise --timeout. A busy worker of the solo pool does not reply"
        yield Finding("workers", "problem", "No worker replied", fix)
    elif not faults:
        all_run = formats.counted(len(reports), "worker runs", "workers run")
        yield Finding("workers", "ok", f"{all_run} the same code as this command")


def _fault(
    report: dict[str, Any], keyspace: str, ours: dict[str, Version]
) -> tuple[str, str] | None:
    if "versions" not in report:
        return "Without TaskCache", "deploy the code that has TaskCache(app), and restart them"
    if report["keyspace"] != keyspace:
        fault = f"Using the keys {report['keyspace']}* instead of {keyspace}*"
        return fault, "give all processes the same app name or task_cache_prefix"
    # This command may well have another environment. A worker of release 0.1 reports no code.
    codes = report.get("codes", report["versions"])
    if tasks := {task for task in ours.keys() & codes.keys() if ours[task].code != codes[task]}:
        fix = "finish the deploy and restart them. Until then, the versions share no entries"
        return f"On another version of {_some(tasks)} than this command", fix
    return None


def _nodes(server: Server) -> list[dict[str, Any]]:
    """INFO of each primary. Hosted servers forbid CONFIG, and may leave fields out or refuse."""
    with server.client() as client:
        try:
            if isinstance(client, RedisCluster):
                return [client.get_redis_connection(node).info() for node in client.get_primaries()]
            return [client.info()]
        except ResponseError:
            return [{}]


def _evicts(node: dict[str, Any]) -> bool:
    return (
        bool(node.get("maxmemory")) and node.get("maxmemory_policy", "noeviction") != "noeviction"
    )


def _some(names: set[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
