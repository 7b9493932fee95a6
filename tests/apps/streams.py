"""Tasks that act out a script: each step emits, waits for the test, or ends the run."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from cache_middleware import (
    Exact,
    Restart,
    Semantic,
    SingleFlight,
    TaskCache,
    emit,
)
from tests.semantic.words import WORDS
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)
RICH = {"day": date(2027, 1, 4), 1: (b"\xff", {2.5})}


def act(task, label, script):
    """Runs are separated by `|`, and the last one's steps are those of all later runs too."""
    run = record_run(label)
    runs = script.split("|")
    for step in runs[min(run, len(runs)) - 1].split():
        match step.split(":"):
            case ["hold", gate]:
                hold(gate)
            case ["progress", done]:
                task.update_state(state="PROGRESS", meta={"done": int(done)})
            case ["many", count, size]:
                for index in range(int(count)):
                    emit(f"{index:0{size}}")
            case [name] if name in STEPS:
                STEPS[name](task)
            case _:
                emit(step)
    return run


def fail(task):
    raise ValueError("no")


def pump(task):
    """Emits what another thread has read from a stream whose audience is still unknown."""
    with ThreadPoolExecutor(1) as pool:
        stream = cache.stream(plain.apply(["pumped", "unknown"]))
        emit(pool.submit(next, stream).result())
    hold("gate")


async def emit_in_a_loop():
    emit("looped")


STEPS = {
    "fail": fail,
    "retry": lambda task: task.retry(countdown=0.2),
    "crash": lambda task: os.kill(os.getpid(), signal.SIGKILL),
    "rich": lambda task: emit(RICH),
    "socket": lambda task: emit(object()),
    "restart": lambda task: emit(Restart),
    "loop": lambda task: asyncio.run(emit_in_a_loop()),
    "nested": lambda task: stored("inner", "inner"),
    "relay": lambda task: [*map(emit, cache.stream(stored.apply(["inner", "inner"])))],
    "pump": pump,
    "helper": lambda task: plain("helper", "helped"),
    "profile": lambda task: emit(profile()),
}


def define(name, policy):
    def body(self, label, script):
        return act(self, label, script)

    return app.task(name=name, cache=policy, bind=True)(body)


stored = define("stored", Exact(tags=["doc:{label}"]))
plain = define("plain", None)
merged = define("merged", SingleFlight())
refused = define("refused", Exact(cache_if=lambda value: False))
stale = define("stale", Exact(ttl=0.3, stale_while_refresh=60))
fallback = define("fallback", Exact(ttl=0.3, stale_if_error=60))
remembered = define("remembered", Exact(cache_errors={ValueError: 60}))
similar = define("similar", Semantic("label", embedder=WORDS))
for_tenant = define("for_tenant", Exact(scope="tenant"))
for_all = define("for_all", Exact(scope="global"))


@cache.cached(Exact())
def profile():
    return f"secret-{record_run('profile')}"


@app.task(cache=Exact())
def clock(label, count, pause):
    """Emits the time of each emit."""
    hold(label)
    for _ in range(count):
        time.sleep(pause)
        emit(time.time())
