"""Tasks whose first run waits for the test, and then ends as the call says."""

import os
import signal
import sys
import time
from queue import SimpleQueue

from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded

from cache_middleware import Exact, SingleFlight, TaskCache, register_type
from cache_middleware.core import context
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)
VERSION = os.environ.get("TEST_VERSION", "1")
BACK_OFF = 1.5


class QuotaError(Exception):
    def __init__(self, code, *, wait=None):
        super().__init__(f"code {code}" if wait is not None else code)
        self.wait = wait


def _encode_slowly(_):
    record_run("encoding")
    hold("never")


register_type(SimpleQueue, "slow to encode", encode=_encode_slowly, decode=lambda _: SimpleQueue())


def play(task, label, end):
    """The value names the run that made it. Only the first run is held and ends as `end` says."""
    run = record_run(label)
    if run > 1 and not end.startswith("always "):
        return f"{label} {run}"
    try:
        if run == 1:
            hold()
    except SoftTimeLimitExceeded as error:
        if end == "wrap the limit":
            raise RuntimeError("too slow") from error
        if end == "catch the limit":
            return "half an answer"
        if end != "hide the limit":
            raise
    return ENDS[end.removeprefix("always ")](task) or f"{label} {run}"


def throw(error):
    raise error


def throw_after_import(task):
    import wave

    raise wave.Error("late")


ENDS = {
    "return": lambda task: None,
    "fail": lambda task: throw(QuotaError(429, wait=7)),
    "fail with a socket": lambda task: throw(OSError(object())),
    "fail with a local class": lambda task: throw(type("Local", (Exception,), {})()),
    "fail with a late import": throw_after_import,
    "hide the limit": lambda task: throw(RuntimeError("too slow")),
    "retry": lambda task: task.retry(countdown=BACK_OFF),
    "retry at once": lambda task: task.retry(countdown=0, exc=QuotaError(503, wait=0)),
    "retry quietly": lambda task: task.retry(countdown=BACK_OFF, throw=False) and "not a result",
    "autoretry": lambda task: throw(ConnectionResetError()),
    "ignore": lambda task: throw(Ignore()),
    "reject": lambda task: throw(Reject(requeue=False)),
    "replace": lambda task: task.replace(echo.s("replaced")),
    "exit": lambda task: sys.exit(1),
    "crash": lambda task: os.kill(os.getpid(), signal.SIGKILL),
    "encode slowly": lambda task: SimpleQueue(),
}
RETRIES = {"autoretry_for": [ConnectionResetError], "default_retry_delay": BACK_OFF}


@app.task(cache=Exact(tags=["doc:{label}"], version=VERSION), bind=True, max_retries=1, **RETRIES)
def stored(self, label, end="return"):
    return play(self, label, end)


@app.task(cache=SingleFlight(), bind=True, max_retries=1, **RETRIES)
def unstored(self, label, end="return"):
    return play(self, label, end)


@app.task(cache=Exact(), bind=True, acks_late=True, reject_on_worker_lost=True)
def durable(self, label, end="return"):
    return play(self, label, end)


@app.task(cache=Exact(), acks_late=True)
def requeued(label, times):
    if record_run(label) <= times:
        raise Reject(requeue=True)
    return "done"


@app.task(cache=Exact(ttl=1, tags=["doc:{label}", "kind:{label}"]))
def brief(label, size=1):
    return "x" * size


@app.task(cache=Exact(), max_retries=0)
def unstorable(label):
    run = record_run(label)
    hold()

    class Text(str):
        """JSON carries it, but no other process could find its class."""

    return Text(run)


@app.task(cache=Exact(cache_if=bool))
def empty_after_first(label):
    return "first" if record_run(label) == 1 else ""


@app.task(cache=Exact(), bind=True)
def own_request(self, label):
    """What a body sees of its own message. The first run gives up, so that a follower runs."""
    if record_run(label) == 1:
        hold()
        raise Ignore
    names = ["id", "parent_id", "root_id", "retries", "argsrepr", "kwargsrepr", "expires"]
    names += ["timelimit", "stamps", "headers", "shadow", "delivery_info", "compression"]
    return {name: self.request.get(name) for name in names}


@app.task(cache=Exact(), bind=True)
def own_key(self, way):
    if record_run(way) > 1:
        return "inner"
    calls = {
        "direct": lambda: self(way),
        "apply": lambda: self.apply([way]).get(disable_sync_subtasks=False),
        "delay": lambda: self.delay(way).get(timeout=30, disable_sync_subtasks=False),
    }
    return ["outer", calls[way]()]


@app.task(cache=Exact())
def typed(value):
    """Its first run gives up, so that a follower runs with the argument from its own message."""
    if record_run("typed") == 1:
        hold()
        raise Ignore
    return type(value).__name__


@app.task
def call_directly(*call):
    record_run("calling directly")
    return stored(*call)


@app.task
def call_as_child(name, *call):
    return app.tasks[name].delay(*call).id


@app.task
def echo(value):
    return value


@app.task
def note(value, label):
    record_run([label, value, context.current.get().tenant])
    return value


@app.task
def note_error(request, error, traceback):
    record_run(["errback", request.id, error.args[0]])


@app.task
def timed_calls(count):
    """How long each of some direct calls took in this process."""
    seconds = []
    for number in range(count):
        started = time.perf_counter()
        brief(f"timed {number}")
        seconds.append(time.perf_counter() - started)
    return seconds


if os.environ.get("TEST_USE_AT_IMPORT"):
    with context.tenant("acme"):
        brief("at import")
if key := os.environ.get("TEST_SECURITY_KEY"):
    app.conf.update(task_serializer="auth", accept_content=["auth"], result_accept_content=["json"])
    app.setup_security(key=key, cert=f"{key}.pem", store=f"{key}.pem", allowed_serializers=["json"])


@app.task(bind=True, cache=Exact(ttl=600, each="texts"))
def shout_each(self, texts, how):
    """With "hard" among its items, it hands them on."""
    if "hard" in texts and not self.request.retries:
        if how == "replace":
            return self.replace(echo.s([text.upper() for text in texts]))
        again = (
            {"args": [texts, how]} if how == "args" else {"kwargs": {"texts": texts, "how": how}}
        )
        raise self.retry(countdown=0.1, **again)
    return [text.upper() for text in texts]


@app.task(bind=True, cache=Exact(ttl=600, each="texts"))
def shaky_each(self, texts):
    record_run(texts)
    if "poison" in texts:
        hold()
        raise ValueError("poison")
    if "hard" in texts and not self.request.retries:
        raise self.retry(countdown=0.1)
    return [text.upper() for text in texts]
