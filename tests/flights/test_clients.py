"""The errors and replies of real clients, in real workers."""

import pytest

from tests.flights.stage import PATIENCE, value, values
from tests.support.clients import CALLS
from worker.local import wait_until
from worker.provider import StandInProvider

pytestmark = pytest.mark.deployment("tests.apps.clients", shared=True)


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("client", CALLS)
def test_twenty_calls_that_meet_a_429_cost_what_one_does(stage, client, retries):
    with StandInProvider() as provider:
        provider.failure = lambda request: 429
        call = client, provider.url, retries
        errback = {"link_error": stage.note_error.s()}
        calls = [stage.lead(stage.ask, *call, **errback)]
        calls += stage.follow(stage.ask, *call, way="at the caller", count=10)
        calls += stage.follow(stage.ask, *call, count=9, **errback)
        stage.release()
        errors = values(calls)

    def errbacks():
        return [run.label[2:] for run in stage.runs() if run.label[0] == "errback"]

    assert len(provider.failed) == len(stage.runs(client)) == retries + 1
    assert {each.state for each in calls} == {"FAILURE"}
    assert len({type(error).__name__ for error in errors}) == 1
    wait_until(lambda: len(errbacks()) == 10, PATIENCE)
    assert errbacks() == [errbacks()[0]] * 10, "the leader's is among them"


def test_a_wrapped_stream_is_shared_between_worker_processes(stage):
    with StandInProvider() as provider:
        provider.stream_gate.clear()
        calls = [stage.stream_text.delay(provider.openai_url) for _ in range(6)]
        stage.await_runs("streaming", 2)
        provider.stream_gate.set()
        [text] = set(values(calls))
    assert ("You asked" in text, len(provider.calls)) == (True, 1)


def test_a_reply_that_celery_cannot_serialize_fails_a_hit_as_it_fails_the_miss(stage):
    with StandInProvider() as provider:
        errors = [value(stage.whole_reply.delay(provider.openai_url)) for _ in range(2)]
        assert stage.whole_reply(provider.openai_url).choices
    assert ([type(each).__name__ for each in errors], len(provider.calls)) == (
        ["EncodeError"] * 2,
        1,
    )
