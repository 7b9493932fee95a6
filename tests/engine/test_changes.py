"""What keeps a function from ever hitting."""

from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from cache_middleware import Exact, Semantic, SingleFlight, chat_key, tenant, user
from cache_middleware.keys.chats import carries_ids
from tests.encryption.keys import keys_holding
from tests.semantic.words import WORDS


def cached(cache, policy=None):
    @cache.cached(policy or Exact())
    def ask(question, trace=None, **options):
        if isinstance(question, list):
            question.append(str(uuid4()))  # as agents do
        return 1

    return ask


def test_explain_names_the_argument_after_twenty_misses(cache, redis_client):
    ask = cached(cache)
    for number in range(19):
        ask(f"zebra {number % 2}", trace=f"zebra {uuid4()}")
    assert ask.explain("x").changing is None
    ask("zebra 1", trace="last")
    explanation = ask.explain("x")
    assert explanation.changing == ["trace"]
    assert str(explanation) == (
        "miss: no equal call is stored or running. It has never hit: `trace` keeps changing. In "
        "all else, 10 of 12 calls were repeats. If `trace` does not shape the result, name it in "
        "`ignore`"
    )
    assert keys_holding(redis_client, "zebra") == []
    with tenant("globex"):
        assert ask.explain("x").changing is None

    ask("zebra 1", trace="last")
    assert ask.explain("x").changing is None


def chat(number):
    return [{"role": "assistant", "content": "Hi", "id": f"msg_{number}"}]


CASES = {
    "keyword": (Exact(ignore=["trace"]), lambda f, n: f("q", n, nonce=n), ["nonce"], "`ignore`"),
    "two": (Exact(), lambda f, n: f(n, n), ["question", "trace"], "keep changing"),
    "mutated": (Exact(), lambda f, n: f(["q"], n), ["trace"], "11 of 12"),
    "chat": (Exact(), lambda f, n: f(chat(n)), ["question"], "key=chat_key"),
    "key": (Exact(key=lambda trace: str(trace)), lambda f, n: f("q", n), ["key="], "changing"),
    "vary": (
        Exact(vary=lambda trace: trace, ignore=["trace"]),
        lambda f, n: f("q", n),
        ["vary"],
        "",
    ),
    "refused": (Exact(cache_if=lambda value: False), lambda f, n: f("q"), None, "no equal call"),
    "unstored": (SingleFlight(), lambda f, n: f(n), None, "stores nothing"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_part_is_named(cache, case):
    policy, call, parts, advice = CASES[case]
    ask = cached(cache, policy)
    for number in range(20):
        call(ask, number)
    explanation = ask.explain("x")
    assert (explanation.changing, advice in explanation.reason) == (parts, True)


def test_ignoring_the_only_argument_is_not_advised(cache):
    ask = cached(cache)
    for number in range(20):
        ask(number)
    assert ask.explain("x").reason.endswith("It has never hit: `question` keeps changing")


def test_a_user_for_each_call_is_named(cache):
    ask = cached(cache)
    for number in range(20):
        with user(f"visitor {number}"):
            ask("q")
    assert 'scope="tenant"' in ask.explain("x").reason


def test_samples_stay_few_and_follow_a_change(cache, redis_client):
    ask = cached(cache)
    for number in range(20):
        ask("q", number)
    [stats] = redis_client.scan_iter("*:stats")
    [field] = (name for name in redis_client.hkeys(stats) if name.startswith(b"changes:"))
    size = redis_client.hstrlen(stats, field)
    for number in range(20, 650):
        ask(number, 1)
    assert (ask.explain("x").changing, redis_client.hstrlen(stats, field)) == (["question"], size)
    redis_client.hset(stats, field, "junk")
    assert ask.explain("x").changing is None


def test_a_function_that_has_hit_is_never_sampled(cache, redis_client):
    ask = cached(cache)
    assert [ask("q"), ask("q"), cache.stats("acme").hits] == [1, 1, 1]
    for number in range(60):
        ask(number)
    assert keys_holding(redis_client, "changes:") == []


def test_shadow_mode_is_not_told_that_it_never_hits(cache, redis_client):
    ask = cached(cache, Semantic("question", shadow=True, embedder=WORDS))
    for number in range(25):
        ask("Where is it?", trace=number)
    assert keys_holding(redis_client, "changes:") == []


def test_only_messages_with_ids_call_for_chat_key():
    bare = HumanMessage("Hi").model_copy(update={"id": None})
    with_ids = [chat(1), {"messages": chat(1)}, [HumanMessage("Hi"), AIMessage("Hi", id="1")]]
    without = ["Hi", [{"id": 1}], [{"role": "user", "content": "Hi"}], [bare]]
    assert [carries_ids(each) for each in with_ids] == [True] * 3
    assert [carries_ids(each) for each in [*without, chat_key(chat(1))]] == [False] * 5
