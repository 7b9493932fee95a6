import pytest

from cache_middleware import Semantic
from tests.core.conftest import _warnings_are_new, acme, app, make_app, runs  # noqa: F401
from tests.semantic.words import WORDS


@pytest.fixture
def make_ask(app, runs):  # noqa: F811
    """Each is the task as another deploy would define it. It answers with the number of its run."""

    def make(app=app, body=None, **options):
        def ask(question, model="small", **more):
            runs.append(question)
            return body() if body else len(runs)

        app.tasks.pop("ask", None)
        policy = Semantic(
            "question", **{"embedder": WORDS, "version": 1, "skip_decorators": True} | options
        )
        return app.task(name="ask", cache=policy, shared=False, lazy=False)(ask)

    return make


@pytest.fixture
def ask(make_ask):
    return make_ask()
