import os
import signal
import sys

import psutil
import pytest
import redis

from worker.local import Process, Worker, wait_until

STARTER = """
import os, time
from worker.local import RedisServer
server = RedisServer().start()
server.freeze()
if os.fork() == 0:
    time.sleep(60)
print("started", server.pid, server.folder)
time.sleep(60)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_frozen_server_ends_when_its_starter_is_killed(tmp_path):
    with Process([sys.executable, "-c", STARTER], env={"TMPDIR": str(tmp_path)}) as starter:
        wait_until(lambda: starter.log().endswith("\n"))
        server = psutil.Process(int(starter.log().split()[1]))
        assert not has_ended(server)
        os.kill(starter.pid, signal.SIGKILL)
        wait_until(lambda: has_ended(server))


def test_a_server_restarts_on_its_port_with_or_without_its_data(start_redis):
    server = start_redis()
    server.client().set("key", "value")
    server.restart(keep_data=True)
    assert server.client().get("key") == b"value"
    server.restart()
    assert server.client().get("key") is None


def test_a_frozen_server_answers_again_once_thawed(start_redis):
    server = start_redis()
    server.freeze()
    with pytest.raises(redis.TimeoutError):
        server.client(socket_timeout=0.05, retry=None).ping()
    server.thaw()
    assert server.client().ping()


def test_a_failed_start_shows_what_the_program_printed():
    with pytest.raises(RuntimeError, match="no_such_module"), Worker("no_such_module"):
        pass


def test_default_broker_ports_are_refused():
    with pytest.raises(RuntimeError, match="default address"):
        sys.audit("socket.connect", None, ("127.0.0.1", 5672))


@pytest.mark.deployment("tests.apps.plain", cache_server=True)
def test_runs_are_counted_through_a_killed_child_and_a_flush(celery_setup):
    assert celery_setup.ready()
    result = celery_setup.tasks.held.delay("a")
    [first] = wait_until(celery_setup.runs)
    os.kill(first.pid, signal.SIGKILL)
    celery_setup.cache_server.flush()
    celery_setup.release()
    assert result.get(timeout=30) == 2
    assert celery_setup.worker_of(first) is celery_setup.workers[0]
    celery_setup.worker.assert_log_exists("succeeded")
