"""A follower's state shows its leader's progress."""

import pytest

from cache_middleware.celery import progress
from tests.flights.stage import PATIENCE, values
from tests.streams.conftest import APP
from worker.local import wait_until

CALL = "x", "hold:first progress:1 hold:second progress:2 a hold:gate"


@pytest.fixture(params=["redis", "files"])
def deployment_options(request, tmp_path_factory):
    settings = {"task_track_started": True}
    if request.param == "files":
        folder = tmp_path_factory.getbasetemp() / "results"
        folder.mkdir(exist_ok=True)
        settings["result_backend"] = f"file://{folder}"
    return {"app": APP, "shared": True, "settings": settings}


def await_progress(stage, results, done):
    def shown():
        fresh = [stage.app.AsyncResult(each.id) for each in results]
        return all((each.state, each.info) == ("PROGRESS", {"done": done}) for each in fresh)

    wait_until(shown, PATIENCE)


def test_followers_show_the_progress_whenever_they_join(stage, read, way):
    stage.lead(stage.stored, *CALL)
    followers = stage.follow(stage.stored, *CALL, way=way, count=2)
    stage.release("first")
    await_progress(stage, followers, 1)
    followers += stage.follow(stage.stored, *CALL, way=way, count=1)
    await_progress(stage, followers, 1)
    stage.release("second")
    await_progress(stage, followers, 2)
    stage.release()
    assert values(followers) == [1, 1, 1]
    assert [read(each) for each in followers] == [["a"]] * 3
    assert {stage.app.AsyncResult(each.id).state for each in followers} == {"SUCCESS"}


def test_a_final_state_stays(stage):
    stage.lead(stage.stored, *CALL)
    revoked, other = stage.follow(stage.stored, *CALL, count=2)
    stage.app.backend.mark_as_revoked(revoked.id)
    stage.release("first")
    stage.release("second")
    await_progress(stage, [other], 2)
    assert stage.app.AsyncResult(revoked.id).state == "REVOKED"
    stage.release()
    values([other])


@pytest.mark.parametrize("deployment_options", ["redis"], indirect=True)
def test_all_followers_take_two_commands_and_a_late_end_stays(stage):
    backend, server, commands = stage.app.backend, stage.cache.backend_server, []

    class Watched:
        def call(self, *command):
            commands.append(command)
            return server.call(*command)

        def run(self, *script):
            commands.append(script)
            backend.mark_as_done("7", "done")  # between the read and the write
            return server.run(*script)

    ids = [str(number) for number in range(300)]
    progress._write(Watched(), backend, backend.encode({"status": "HALF", "result": 1}), ids)
    assert len(commands) == 2
    states = [stage.app.AsyncResult(id).state for id in ids]
    assert states == ["HALF"] * 7 + ["SUCCESS"] + ["HALF"] * 292
