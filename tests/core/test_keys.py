import inspect
import os
import subprocess
import sys
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from cache_middleware import Exact
from cache_middleware.core import codec
from cache_middleware.keys.binding import Parameters
from cache_middleware.keys.digests import digest
from tests.core.values import picture, seeded, values
from tests.support.celery_versions import needs_celery

pytestmark = pytest.mark.usefixtures("acme")


class Query(BaseModel):
    text: str
    since: datetime | None = None


@dataclass
class Filter:
    words: set


class Colour(Enum):
    RED = 1
    BLUE = 2


@pytest.fixture
def cached(app, runs):
    def make(**options):
        @app.task(cache=Exact(**options))
        def anything(*args, **kwargs):
            runs.append(1)
            return len(runs)

        return anything

    return make


@seeded
@given(values, values)
def test_keys_are_equal_exactly_when_the_values_are(one, other):
    assert digest(one) == digest(codec.decode(codec.encode(one)))
    assert (digest(one) == digest(other)) == (picture(one) == picture(other))


@seeded
@given(st.dictionaries(st.text(max_size=3) | st.integers(), values, max_size=4), st.data())
def test_sort_keys_makes_any_order_of_a_dict_one_key(mapping, data):
    shuffled = dict(data.draw(st.permutations(list(mapping.items()))))
    assert digest([(mapping,)], sort_keys=True) == digest([(shuffled,)], sort_keys=True)
    assert (digest(mapping) == digest(shuffled)) == (list(mapping) == list(shuffled))


def simple(a, b=2, *, c=3): ...
def variadic(a, /, b=2, *rest, c=3, **extra): ...


calls = st.tuples(
    st.lists(st.integers(1, 3), max_size=3),
    st.dictionaries(st.sampled_from(["a", "b", "c", "d", "rest"]), st.integers(1, 3), max_size=3),
)


@seeded
@given(st.sampled_from([simple, variadic]), calls, calls)
def test_calls_share_a_key_exactly_when_the_body_gets_the_same_arguments(function, one, other):
    signature = inspect.signature(function)
    parameters = Parameters(signature, (), False)
    seen = []
    for args, kwargs in (one, other):
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            with pytest.raises(TypeError):
                parameters.bind(args, kwargs)
            return
        bound.apply_defaults()
        key = parameters.digest("acme", "task", parameters.bind(args, kwargs))
        seen.append((picture(dict(bound.arguments)), key))
    assert (seen[0][0] == seen[1][0]) == (seen[0][1] == seen[1][1])


def test_keys_and_encodings_are_those_of_the_first_release():
    plain = [{"a": (1, 2.0, None), "b": {b"x"}}, Decimal(1), UUID(int=1)]
    query = Query(text="x", since="2027-01-01T00:00+02:00")
    objects = [query, Filter({1}), Colour.RED, Path("/a"), OrderedDict(a=1)]
    assert digest(plain + objects) == (
        "1eee0fdea7c167acdc93b54c81967fb42165aa094311b179a9bd9b3c094c2590"
    )
    assert codec.encode(plain).hex() == (
        "a7e58f93789382a16194d4007401cb4000000000000000c0a16292c70300736574c4017892c70700"
        "646563696d616ca13192d60075756964c41000000000000000000000000000000001"
    )


def test_a_key_is_the_same_in_every_process():
    program = (
        "from cache_middleware.keys.digests import digest; print(digest({'a', 'b', 'c', (1, 'd')}))"
    )
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(keys) == 1


def test_values_that_python_calls_equal_are_different_entries(cached):
    task = cached()
    arguments = [(1,), (1.0,), ("1",), (True,), (b"1",), ("x", "y"), ("x:y",), (("x", "y"),)]
    assert [task(*args) for args in arguments * 2] == [1, 2, 3, 4, 5, 6, 7, 8] * 2


@pytest.mark.parametrize(("sort_keys", "expected_runs"), [(False, 2), (True, 1)])
def test_the_order_of_a_dict_counts_unless_sort_keys(cached, runs, sort_keys, expected_runs):
    task = cached(sort_keys=sort_keys)
    task({"a": 1, "b": 2})
    task({"b": 2, "a": 1})
    assert len(runs) == expected_runs


@pytest.mark.parametrize(
    "make",
    [
        lambda n: UUID(int=n),
        Decimal,
        lambda n: datetime(2027, 1, n, tzinfo=UTC),
        bytes,
        lambda n: Query(text="x", since=f"2027-01-0{n}T00:00:00+02:00"),
        lambda n: Filter({"a", n}),
        Colour,
        lambda n: Path(f"/{n}"),
    ],
)
def test_rich_arguments_hit_on_the_second_call(cached, make):
    task = cached()
    assert [task(make(1)), task(make(2)), task(make(1)), task(make(2))] == [1, 2, 1, 2]


def test_an_argument_without_an_encoding_runs_uncached_with_one_warning(cached, app, caplog):
    task = cached()
    assert [task("secret", object()) for _ in range(3)] == [1, 2, 3]
    assert app.task_cache.stats("acme").uncached_reasons == {"bad_argument": 3}
    [warning] = caplog.messages
    assert "builtins.object" in warning
    assert "ignore" in warning
    assert "secret" not in warning


def test_ignored_arguments_are_left_out(cached):
    task = cached(ignore=["trace"])
    assert [task(1, trace=object()), task(1, trace=2), task(1), task(2)] == [1, 1, 1, 2]


def test_a_sentinel_default_does_not_stop_caching(app, runs):
    unset = object()

    @app.task(cache=Exact())
    def lookup(name, fallback=unset):
        runs.append(name)

    lookup("a")
    lookup("a", unset)
    lookup("a", None)
    assert len(runs) == 2


@needs_celery(5, 7, reason="way to send a model")
def test_a_pydantic_task_hits_and_is_invalidated_in_both_forms(app, runs):
    @app.task(cache=Exact(), pydantic=True)
    def search(query: Query):
        runs.append(query.text)

    app.conf.task_always_eager = True
    for _ in range(2):
        search(Query(text="x"))
        search.delay(Query(text="x")).get()

    assert len(runs) == 2
    assert search.invalidate(Query(text="x")) == 2
