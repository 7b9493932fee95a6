"""`invalidates=` on tasks that need no worker."""

from unittest.mock import Mock

import pytest
from pydantic import BaseModel

from cache_middleware import Exact
from tests.support.celery_versions import needs_celery


class Ticket(BaseModel):
    id: int


@needs_celery(5, 5, reason="pydantic option")
@pytest.mark.parametrize("policy", [None, Exact()])
def test_templates_see_the_models_of_a_pydantic_task(app, acme, policy):
    @app.task(cache=Exact(tags=["ticket:{id}"]), shared=False)
    def read(id): ...

    @app.task(bind=True, pydantic=True, cache=policy, invalidates=["ticket:{it.id}"], shared=False)
    def close(self, it: Ticket): ...

    read(7)
    close.apply([{"id": "007"}]).get()
    assert read.explain(7).outcome == "miss"


def test_a_call_that_sends_a_write_and_does_not_wait_is_not_stored(app, acme, caplog):
    @app.task(invalidates=["ticket:{id}"], shared=False)
    def close(id): ...

    @app.task(cache=Exact(), shared=False)
    def triage(id):
        close.delay(id)

    triage(7)
    assert triage.explain(7).outcome == "miss"
    assert "it called a write" in caplog.text


@pytest.mark.parametrize("options", [{}, {"bind": True}, {"autoretry_for": [OSError]}])
def test_a_write_that_is_called_by_its_run_still_invalidates(app, acme, options):
    @app.task(cache=Exact(tags=["ticket:{id}"]), shared=False)
    def read(id): ...

    @app.task(invalidates=["ticket:{id}"], shared=False, **options)
    def close(*_, id):
        return id

    read(7), read(8)
    assert close.run(id=7) == 7
    assert [read.explain(id).outcome for id in (7, 8)] == ["miss", "hit"]


def test_so_does_one_that_calls_its_own_run_but_not_for_a_subclass_or_a_mock(app, acme):
    @app.task(cache=Exact(tags=["node:{id}"]), shared=False)
    def read(id): ...

    class Delete(app.Task):
        name, invalidates = "delete", ("node:{id}",)

        def run(self, id, children=()):
            return [id, *map(self.run, children)]

    class Archive(Delete):
        name = "archive"

        def run(self, id, why):
            return super().run(id)

    delete, archive = map(app.register_task, (Delete(), Archive()))
    read(1), read(2), read(3), read(4)
    assert (delete(1, [2]), archive.run(3, "old"), Delete.run(Mock(), 4)) == ([1, [2]], [3], [4])
    assert [read.explain(id).outcome for id in (1, 2, 3, 4)] == ["miss", "miss", "miss", "hit"]
