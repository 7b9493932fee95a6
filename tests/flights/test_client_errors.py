"""Followers share the errors of real clients, in real workers."""

import pytest

from tests.flights.stage import PATIENCE, values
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
