"""A harmless rewording is found by its normal form, with no embedding."""

import pytest

from cache_middleware import Embedder, SemanticCache, tenant
from tests.semantic.words import embed_words

pytestmark = pytest.mark.usefixtures("acme")

QUESTION = "What is a mutex?"
POLITE = "Hi there, could you please tell me what a mutex is? Thanks!"  # at a cosine below 0.7


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def embedder(embedded):
    return Embedder("counted", lambda texts: embedded.extend(texts) or embed_words(texts))


def test_a_task_embeds_only_what_has_another_form_or_partition(make_ask, embedder, embedded):
    ask = make_ask(embedder=embedder)
    assert [ask(QUESTION), ask(POLITE)] == [1, 1]
    assert embedded == [QUESTION]
    assert ask.explain(POLITE).outcome == "semantic_hit"
    assert [ask("What is a mutex not?"), ask(POLITE, model="large")] == [2, 3]
    with tenant("globex"):
        assert ask(POLITE) == 4


def test_an_invalidation_reaches_it_however_far_its_vector_lies(make_ask, embedder):
    ask = make_ask(embedder=embedder)
    ask(QUESTION)
    assert ask.invalidate(POLITE) == 1
    assert ask(POLITE) == 2


def test_a_threshold_of_1_does_without(make_ask, embedder):
    ask = make_ask(embedder=embedder, threshold=1.0)
    assert [ask(QUESTION), ask(POLITE)] == [1, 2]


def test_the_standalone_layer_does_the_same(redis_url, embedder, embedded):
    cache = SemanticCache(redis_url, embedder=embedder)
    cache.store(QUESTION, "a lock")
    assert cache.find(POLITE)[:3] == ("a lock", 1.0, QUESTION)
    assert (embedded, cache.stats("acme").semantic_hits) == ([QUESTION], 1)
    assert cache.invalidate(POLITE) == 1
    assert cache.find(POLITE) is None
