"""Importing the package leaves Celery as it was."""

import subprocess
import sys

PROGRAM = """
from celery import Celery, signals
from celery.backends.base import Backend
from celery.result import AsyncResult, GroupResult, ResultSet

def state():
    receivers = {name: len(getattr(signals, name).receivers) for name in signals.__all__}
    return receivers, [dict(vars(cls)) for cls in (Backend, AsyncResult, GroupResult, ResultSet)]

receivers, classes = state()
from cache_middleware import CachedTask, Exact, TaskCache, tenant
checks = {name: receivers[name] + 1 for name in ("worker_init", "beat_init")}
assert state() == (receivers | checks, classes)

app = Celery(broker="memory://")  # a sender with no TaskCache
with tenant("acme"):
    app.send_task("elsewhere")
with app.connection() as connection:
    print(connection.default_channel.basic_get("celery").headers["tenant"])
"""


def test_only_the_check_for_a_missing_cache_is_connected_until_a_tenant_is_named():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)

    assert ended.stdout == "acme\n", ended.stderr
