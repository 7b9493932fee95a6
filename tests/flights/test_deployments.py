"""Brokers, serializers and rolling deploys that change how a call may wait."""

import json
import os
import signal
import subprocess
from base64 import b64decode, b64encode
from copy import copy
from datetime import UTC, datetime, timedelta
from urllib.request import urlopen

import pytest
from kombu.serialization import registry

from tests.flights.stage import APP, PATIENCE, value, values
from tests.support.celery_versions import needs_celery
from worker.local import Process, celery_command, free_port, is_listening, wait_until

pytestmark = pytest.mark.deployment(APP)


@pytest.mark.deployment(
    concurrency=3,
    settings={
        "broker_transport_options": {"global_keyprefix": "shop:"},
        "result_backend_transport_options": {"global_keyprefix": "results:"},
    },
)
def test_followers_wait_and_return_below_a_brokers_global_key_prefix(stage):
    stage.lead(stage.stored, "x", "ignore")
    followers = stage.follow(stage.stored, "x", "ignore")
    followers += stage.follow(stage.stored, "x", "ignore", way="at the caller")
    stage.lead(stage.stored, "y")
    answered = stage.follow(stage.stored, "y", way="at the caller")
    with stage.server.client(0) as broker:
        assert all(key.startswith(b"shop:") for key in broker.scan_iter())
    stage.release()

    assert (len(values(followers)), len(stage.runs("x")), values(answered)) == (6, 7, ["y 1"] * 3)
    for _ in range(3):
        assert stage.app.AsyncResult(stage.stored.delay("y").id).get(timeout=5) == "y 1"


@needs_celery(5, 5, reason="auth serializer that can read a certificate's expiry")
class TestUnderTheAuthSerializer:
    @pytest.fixture
    def deployment_options(self, deployment_options, tmp_path, monkeypatch):
        # Celery's set-up disables the other serializers for the whole process.
        for name, setting in list(vars(registry).items()):
            monkeypatch.setattr(registry, name, copy(setting))
        key = tmp_path / "key"
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout {key}"
        subprocess.run([*command.split(), "-out", f"{key}.pem"], check=True, capture_output=True)
        return deployment_options | {"env": {"TEST_SECURITY_KEY": str(key)}}

    def test_every_call_goes_to_a_worker_and_a_tampered_follower_is_refused(self, stage):
        stage.lead(stage.stored, "x")
        followers = [stage.stored.delay("x") for _ in range(3)]
        stage.await_waiting(3)
        assert all(each.id in stage.logs() for each in followers)
        tampered = self.change_one_waiting_call(stage)
        stage.release()

        assert values(each for each in followers if each.id != tampered) == ["x 1"] * 2
        wait_until(lambda: "SecurityError" in stage.logs(), PATIENCE)
        assert not stage.runs("y")
        hit = stage.stored.delay("x")
        assert value(hit) == "x 1"
        assert hit.id in stage.logs()

    def change_one_waiting_call(self, stage):
        with stage.server.client(0) as broker:
            [room] = broker.scan_iter("*:waiting:*", _type="hash")
            ticket, saved = next(iter(broker.hgetall(room).items()))
            queue, _, text = saved.partition(b"\0")
            message = json.loads(text)
            body = b64decode(b64decode(message["body"]))
            assert b'"x"' in body
            message["body"] = b64encode(b64encode(body.replace(b'"x"', b'"y"'))).decode()
            broker.hset(room, ticket, queue + b"\0" + json.dumps(message).encode())
        return message["headers"]["id"]


def test_a_caller_on_a_replaced_version_takes_no_shortcut(stage):
    stage.release()
    assert [value(stage.stored.delay("x")) for _ in range(3)] == ["x 1"] * 3

    stage.add_worker(env={"TEST_VERSION": "2"})
    stage.workers[0].stop()

    assert value(stage.stored.delay("x")) == "x 2"
    assert stage.stored.invalidate("x") == 2
    assert value(stage.stored.delay("x")) == "x 3"


def test_a_warm_shutdown_leaves_the_followers_of_its_last_run_in_their_queue(stage):
    leader = stage.lead(stage.unstored, "x")
    followers = stage.follow(stage.unstored, "x")
    # Celery 5.4 fails a job whose end reaches its main process in the instant of the signal.
    inspect = stage.app.control.inspect(timeout=PATIENCE, limit=1)
    wait_until(lambda: [*map(len, inspect.active().values())] == [1], PATIENCE)
    os.kill(stage.workers[0].pid, signal.SIGTERM)
    wait_until(lambda: "Warm shutdown" in stage.logs(), PATIENCE)
    stage.release()
    stage.workers[0].wait()
    assert stage.waiting() == 0
    stage.workers[0].start()

    assert values([leader, *followers]) == ["x 1"] * 4


@pytest.mark.deployment(arguments=["--task-events"], concurrency=3)
def test_flower_shows_each_followers_true_final_state(stage):
    port = free_port()
    command = celery_command(APP, "flower", "--address=127.0.0.1", f"--port={port}")

    def tasks():
        with urlopen(f"http://127.0.0.1:{port}/api/tasks") as response:
            return json.load(response)

    with Process(command, env=stage.env | {"FLOWER_UNAUTHENTICATED_API": "true"}):
        wait_until(lambda: is_listening(port), 2 * PATIENCE)
        wait_until(lambda: value(stage.echo.delay("seen")) and tasks(), PATIENCE)
        stage.lead(stage.stored, "x", argsrepr="(hidden)")
        stage.lead(stage.stored, "y", "fail")
        shared, revoked = stage.follow(stage.stored, "x", count=2, argsrepr="(hidden)")
        [failed] = stage.follow(stage.stored, "y", "fail", count=1)
        [plain] = stage.follow(stage.stored, "x", way="at the caller", count=1)
        [plain_failed] = stage.follow(stage.stored, "y", "fail", way="at the caller", count=1)
        stage.app.control.revoke(revoked.id, reply=True, limit=1, timeout=PATIENCE)
        stage.release()
        wanted = {shared.id: "SUCCESS", revoked.id: "REVOKED"}
        wanted |= {failed.id: "FAILURE", plain_failed.id: "FAILURE"}

        def shows_final_states():
            states = {id: task["state"] for id, task in tasks().items()}
            return wanted.items() <= states.items() and {*states.values()} == {*wanted.values()}

        wait_until(shows_final_states, PATIENCE)
        assert value(plain) == "x 1"
        assert (tasks()[shared.id]["args"], tasks()[shared.id]["result"]) == ("(hidden)", "'x 1'")


def test_followers_outlast_a_restart_of_a_broker_that_keeps_its_data(stage):
    stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x")
    followers += stage.follow(stage.stored, "x", way="at the caller")
    stage.server.restart(keep_data=True)
    stage.release()

    for follower in followers:
        stage.await_state(follower, "SUCCESS")
    assert all(each.result.startswith("x ") for each in followers)


@pytest.mark.deployment(workers=0)
def test_without_one_redis_as_the_broker_a_follower_stays_one_delayed_message(stage):
    stage.add_worker(settings={"broker_read_url": stage.server.url.removesuffix("/0")})
    stage.lead(stage.stored, "x")
    expires = datetime.now(UTC) + timedelta(seconds=2)
    follower = stage.stored.apply_async(["x"], expires=expires, link=stage.note.s("next"))
    wait_until(lambda: datetime.now(UTC) > expires + timedelta(seconds=1))
    wait_until(lambda: stage.logs().count(f"[{follower.id}] received") > 2, PATIENCE)
    assert stage.waiting() == 0
    stage.release()

    assert value(follower) == "x 1"
    assert value(follower.children[0]) == "x 1"
    assert len(stage.runs(["next", "x 1", "acme"])) == len(stage.runs("x")) == 1
