"""`invalidates=`."""

import asyncio
import subprocess
import sys

import pytest
from celery import chain, chord, group

from cache_middleware import Cache, ConfigurationError, Exact, tenant
from cache_middleware.engine.plan import OptionError
from tests.flights.stage import PATIENCE, value
from worker.local import wait_until

APP = "tests.apps.writes"

IN_A_TRANSACTION = """
import sys, django
from django.conf import settings
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
django.setup()
from django.db import transaction
from cache_middleware import Cache, Exact, tenant

cache, runs = Cache(sys.argv[1]), []

@cache.cached(Exact(version=1, tags=["ticket:{id}"]))
def read(id):
    runs.append(id)
    return len(runs)

@cache.invalidates("ticket:{id}")
def write(id): ...

with tenant("acme"):
    read(7)
with transaction.atomic(), tenant("acme"):
    write(7)
    print(read(7), read(7))
with tenant("acme"):
    print(read(7))
"""


@pytest.mark.deployment(APP, shared=True)
def test_a_write_drops_its_tags_before_its_result_can_be_read(stage):
    assert [value(stage.read.delay(id)) for id in (7, 8)] == [1, 1]
    assert value(chain(stage.write.si(7), stage.read.si(7)).delay()) == 2
    assert isinstance(value(stage.write.delay(7, fails=True)), ValueError)
    assert value(stage.read.delay(7)) == 3
    stage.write(id=7)
    assert [value(stage.read.delay(id)) for id in (7, 8)] == [4, 1]


@pytest.mark.deployment(APP, shared=True)
def test_a_call_that_sends_a_write_anywhere_in_a_canvas_is_not_stored(stage):
    read, write = stage.read.si(1), stage.write.si(2)
    with_a_write = [
        write,
        read | read | write,
        read.clone().set(link=write),
        chord([read], read | group(read, write)),
    ]
    for canvas, is_stored in [*((each, False) for each in with_a_write), (read | read, True)]:
        first, second = (value(stage.send.delay(canvas)) for _ in range(2))
        assert (first == second) == is_stored, canvas


@pytest.mark.deployment(APP, cache_server=True)
def test_an_invalidation_outlives_an_outage_and_its_process(stage):
    assert value(stage.read.delay(7)) == 1
    written = stage.write.delay(7, gate="write")
    stage.await_runs("write")
    stage.cache_server.freeze()
    stage.release("write")
    assert value(written) is None
    assert "its invalidation waits" in stage.logs()
    stage.workers[0].stop()
    stage.cache_server.thaw()
    worker = stage.add_worker()
    wait_until(lambda: "cache_middleware.invalidate" in worker.log(), PATIENCE)
    wait_until(lambda: stage.read.explain(7).outcome == "miss", PATIENCE)
    assert len(stage.runs("write")) == 1


def test_after_a_long_outage_other_processes_let_a_writes_invalidation_go_first(start_redis):
    server = start_redis()
    reader, writer = (Cache(server.url, default_tenant="acme") for _ in range(2))
    rows = ["old"]
    read = reader.cached(Exact(tags=["row"], version=1))(lambda: rows[-1])
    write = writer.invalidates("row")(lambda: rows.append("new"))

    assert (read(), read.explain().outcome) == ("old", "hit")
    server.freeze()
    assert read() == "old"
    write()
    server.thaw()
    reasons = set()

    def is_caching():
        reasons.add((why := read.explain()).reason)
        return why.outcome != "uncached"

    wait_until(is_caching, PATIENCE)
    assert any("may still owe" in reason for reason in reasons)
    assert read() == "new"


def test_a_write_inside_a_django_transaction_acts_again_on_commit(redis_url):
    printed = subprocess.check_output(
        [sys.executable, "-c", IN_A_TRANSACTION, redis_url], text=True
    )
    assert printed.split() == ["2", "2", "3"]


def test_functions_that_write(redis_url):
    cache, done = Cache(redis_url), []

    @cache.cached(Exact(version=1, tags=["file:{path}"]))
    async def read(path):
        return len(done)

    @cache.invalidates("file:{paths[0]}")
    async def write(paths):
        done.append(paths)

    @cache.cached(Exact(version=1))
    async def edit(path):
        await write([path])
        return await read(path)

    async def scenario():
        with pytest.raises(OptionError, match="invalidates raised IndexError"):
            await write([])
        return [await read("a"), await edit("a"), await edit("a"), await read("a")]

    with tenant("acme"):
        assert asyncio.run(scenario()) == [0, 1, 2, 2]
    with pytest.raises(ConfigurationError, match="invalidates names the argument 'name'"):
        cache.invalidates("file:{name}")(lambda path: None)
