"""What a function holds is in its version, and what wraps it is known or named."""

import contextlib
import functools
import re
import sqlite3
from dataclasses import dataclass

import numpy as np
import pydantic
import pytest
import redis
import tenacity
import wrapt
from celery import Task

from cache_middleware import Exact
from cache_middleware.keys.decorators import unknown_decorators
from cache_middleware.keys.versions import code_version
from tests.support.releases import Releases


def closure(value):
    def ask():
        return value

    return ask


class Agent:
    def __init__(self, model):
        self._model = model

    def ask(self): ...


@dataclass(slots=True)
class Options:
    model: str


def openai_client(word):
    from openai import OpenAI

    return OpenAI(base_url=f"http://127.0.0.1:9/{word}", api_key="dummy")


def chain(word):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate

    return ChatPromptTemplate([("system", word)]) | StrOutputParser()


def without_source(word):
    scope = {"__name__": "__main__"}
    exec(f"D = ['{word}']\nclass C:\n def f(_): return D\ndef ask(): return C().f()", scope)
    return scope["ask"]


FUNCTIONS = {
    "text": closure,
    "nested": lambda word: closure({"a": [{word, "z"}]}),
    "credential": lambda word: closure({"api_key": word}),
    "pattern": lambda word: closure(re.compile(word)),
    "array": lambda word: closure(np.array([ord(word)])),
    "object": lambda word: closure(Agent(word)),
    "slots": lambda word: closure(Options(word)),
    "function": lambda word: closure(closure(word)),
    "local class": lambda word: closure(type("Local", (), {"model": word})),
    "client": lambda word: closure(openai_client(word)),
    "redis": lambda word: closure(redis.Redis("127.0.0.1", 9, db=ord(word))),
    "url": lambda word: closure(pydantic.AnyUrl(f"http://127.0.0.1/{word}")),
    "chain": lambda word: closure(chain(word)),
    "default": lambda word: lambda model=word: model,
    "method": lambda word: Agent(word).ask,
    "partial": lambda word: functools.partial(closure, word),
    "retried": lambda word: tenacity.retry(closure(word)),
    "without source": without_source,
}


def digest_of(kind, word):
    return code_version([FUNCTIONS[kind](word)]).digest


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_one_function_over_two_values_has_two_versions(kind, caplog):
    assert digest_of(kind, "a") == digest_of(kind, "a") != digest_of(kind, "b")
    assert "be compared" not in caplog.text
    assert "worked out" not in caplog.text


def client_digests():
    return [digest_of(kind, "a") for kind in ("client", "redis", "chain")]


def test_clients_have_one_version_in_every_process(tmp_path):
    client_digests()  # imports them
    releases = Releases(tmp_path)
    assert releases.run({"a": ""}, client_digests) == releases.run({"a": ""}, client_digests)


def test_objects_that_cannot_be_compared_share_nothing(caplog):
    one, other = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    assert code_version([closure(one)]) != code_version([closure(other)])
    assert "holds a Connection" in caplog.text


def test_a_lazy_object_is_not_evaluated():
    from django.utils.functional import SimpleLazyObject

    evaluated = []
    code_version([closure(SimpleLazyObject(lambda: evaluated.append(1)))])
    assert not evaluated


def test_a_task_made_by_a_factory_counts_its_options_and_the_tasks_that_it_holds(make_app):
    def version(option, inner_value):
        app = make_app()
        inner = app.task(closure(inner_value), name="inner", shared=False)

        @app.task(bind=True, model=option, shared=False, autoretry_for=(OSError,))
        def outer(self):
            return inner(), self.model

        return code_version([outer.run, outer.__class__])

    assert version("a", "a") == version("a", "a")
    assert version("b", "a") != version("a", "a") != version("a", "b")


def with_wraps(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def bare(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


def fixed_signature(function):
    def wrapper(user):
        return function(user)

    return wrapper


class Checked:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


@wrapt.decorator
def by_wrapt(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs)


@contextlib.contextmanager
def allowed():
    yield


def plain(user): ...


UNKNOWN = {each.__name__: each for each in (with_wraps, bare, fixed_signature, Checked, by_wrapt)}
UNKNOWN["allowed"] = allowed()


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_decorator_is_named_among_known_ones(app, name):
    decorated = UNKNOWN[name](tenacity.retry(plain))
    assert unknown_decorators(decorated) == [f"{__name__}.{name}"]

    task = app.task(tenacity.retry(decorated), name="t", autoretry_for=(OSError,), shared=False)
    assert unknown_decorators(task.run) == [f"{__name__}.{name}"]


def test_stacked_decorators_are_all_named():
    names = unknown_decorators(bare(Checked(by_wrapt(bare(plain)))))
    assert [name.rpartition(".")[2] for name in names] == ["bare", "Checked", "by_wrapt", "bare"]


def known_decorators():
    import langsmith
    import sentry_sdk
    from opentelemetry import trace
    from sentry_sdk.integrations.celery import _wrap_task_call

    yield from (tenacity.retry, sentry_sdk.trace, langsmith.traceable, functools.cache)
    yield trace.NoOpTracer().start_as_current_span("span")
    yield functools.partial(_wrap_task_call, None)  # what Sentry puts around `run` in a worker


def test_retry_and_tracing_decorators_are_known_and_leave_the_version_alone():
    for decorator in known_decorators():
        assert decorator(plain) is not plain
        assert unknown_decorators(decorator(plain)) == []
        assert code_version([decorator(plain)]) == code_version([plain])


def test_a_task_that_holds_helpers_has_no_decorator(app):
    def local(): ...

    given = plain

    @app.task(shared=False, bind=True, pydantic=True, autoretry_for=(OSError,))
    def task(self, *args):
        return local(), given(*args), task

    assert unknown_decorators(task.run) == unknown_decorators(Agent("a").ask) == []


def prompting(model):
    def ask(question, style="brief"):
        prompt = f"{style}: {question.strip()}"
        return model(prompt) if question else None

    return ask


def checking(function):
    def checked(user):
        plain(user)
        return function(user)

    return checked


def injecting(function):
    def checked(token):
        if not (user := plain(token)):
            raise PermissionError
        return function(user)

    return checked


@pytest.mark.parametrize(
    "factory",
    [
        prompting,
        lambda model: lambda: model("hello"),
        lambda model: lambda text: model(text.lower()),
        lambda model: lambda text: model(text, limit=5).strip(),
    ],
)
def test_a_function_that_only_uses_one_that_it_was_handed_is_no_decorator(factory):
    assert unknown_decorators(factory(plain)) == []
    assert code_version([factory(plain)]) != code_version([factory(closure)])


def checking_then_converting(function):
    def run(id):
        plain("staff")
        return function(int(id))

    return run


@pytest.mark.parametrize(
    "factory",
    [
        checking,
        checking_then_converting,
        injecting,
        lambda function: lambda user: signed_in and function(user),
        lambda function: lambda user: plain(function(user)),
        lambda function: lambda user: plain(function, user),
        lambda function: lambda: function(plain("who")),
        eval("lambda function: lambda user: function(user)"),
    ],
)
def test_one_that_may_check_the_call_is_a_decorator_even_without_wraps(factory):
    assert len(unknown_decorators(factory(plain))) == 1


def test_taking_a_version_leaves_the_bases_of_a_task_unbound():
    class Base(Task):
        """Reading `app` would bind it, and with it every task that is made from it later."""

    bound = []
    Base.on_bound = classmethod(lambda cls, app: bound.append(cls))
    base = type("Task", (Base,), {"__module__": "celery.app.base"})
    code_version([plain, type("made", (base,), {"app": None, "model": "a"})])
    assert not bound


def only_for_ann(function):
    @functools.wraps(function)
    def wrapper(*args):
        if signed_in != ["ann"]:
            raise PermissionError
        return function(*args)

    return wrapper


signed_in = ["ann"]


@pytest.mark.parametrize("kind", ["task", "function"])
def test_a_hit_never_skips_an_access_check_unless_told_to(app, acme, caplog, monkeypatch, kind):
    def cached(policy, name):
        if kind == "function":
            return app.task_cache.cached(policy)(only_for_ann(closure("salaries")))
        return app.task(only_for_ann(closure("salaries")), cache=policy, name=name, shared=False)

    checked, skipping = cached(Exact(), "checked"), cached(Exact(skip_decorators=True), "skipping")
    assert checked() == skipping() == "salaries"
    monkeypatch.setitem(globals(), "signed_in", ["bob"])
    with pytest.raises(PermissionError):
        checked()
    assert skipping() == "salaries"
    assert "only_for_ann" in caplog.text


def test_two_cached_closures_of_one_function_share_no_entries(app, acme):
    one, other, again = (app.task_cache.cached(Exact())(closure(word)) for word in "aba")
    assert (one(), other(), again.explain().outcome) == ("a", "b", "hit")
