"""The learner's statistics, replayed in memory on made-up traffic whose topics overlap."""

import numpy as np
import pytest

from cache_middleware.semantic.learning.examples import (
    MAX_EXAMPLES,
    Answer,
    Examples,
    pack_example,
)
from cache_middleware.semantic.learning.replay import Traffic
from cache_middleware.semantic.matching import Matcher
from tests.semantic.words import WORDS

CALLS, TOPICS, WIDTH = 2400, 12, 24


class NoRules(Traffic):
    def match(self, row, near):
        return None


def word(number):
    return "".join("bcdfghklmn"[int(digit)] for digit in f"{number:05}")


@pytest.fixture(scope="module")
def traffic():
    rng = np.random.default_rng(0)
    topics = rng.integers(TOPICS, size=CALLS)
    vectors = rng.standard_normal((TOPICS, WIDTH))[topics] + 1.3 * rng.standard_normal(
        (CALLS, WIDTH)
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    made = NoRules([word(row) for row in range(CALLS)], vectors.astype(np.float32), Matcher())
    made.answers = [str(topic) for topic in topics]
    return made


def test_each_budget_holds_and_a_larger_one_earns_more(traffic):
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(CALLS)
        *results, cosine = traffic.replay(
            traffic.answers, [0.02, 0.05], [0.5], order=order, seed=seed
        )
        assert cosine.wrong > 0.1 * cosine.hits, "the topics must be hard to tell apart"
        assert 0.3 * CALLS < results[0].hits < results[1].hits
        for result in results:
            assert 0 < result.learned_wrong <= result.max_error * len(result.learned)


@pytest.mark.parametrize("changed", [TOPICS, TOPICS // 3])
def test_it_is_back_within_the_budget_500_calls_after_the_answers_change(traffic, changed):
    half = CALLS // 2
    moved = {str(topic): str((topic + 1) % changed) for topic in range(changed)}
    answers = traffic.answers[:half] + [moved.get(each, each) for each in traffic.answers[half:]]
    [result] = traffic.replay(answers, [0.05])
    later = [is_wrong for at, is_wrong in result.learned.items() if at >= half + 500]
    assert len(later) > 200
    assert sum(later) <= 0.05 * len(later)


def test_it_holds_back_and_says_why_where_the_body_disagrees_with_itself(traffic):
    rng = np.random.default_rng(1)
    answers = [each if rng.random() > 0.05 else "other" for each in traffic.answers]
    [result] = traffic.replay(answers, [0.02])
    assert not result.learned
    assert "the body disagrees with itself" in result.reason


@pytest.mark.parametrize("name", [str, word], ids=["numbers", "names"])
@pytest.mark.parametrize("askings", [1, 4])
def test_nothing_is_served_across_orders_or_people(name, askings):
    rng = np.random.default_rng(2)
    subjects = rng.permutation(np.repeat(np.arange(1000, 1000 + 1200 // askings), askings))
    forms = ["where is the parcel of {}", "track the parcel of {}", "status of parcel for {}"]
    texts = [
        f"{rng.choice(forms).format(name(each))} {word(rng.integers(30))}" for each in subjects
    ]
    traffic = NoRules(texts, np.array([WORDS.embed(text) for text in texts]), Matcher())
    [result] = traffic.replay(list(map(str, subjects)), [0.05])
    assert result.learned_wrong == 0
    assert askings > 1 or not result.learned


def test_the_oldest_examples_make_room(traffic):
    examples, request = Examples(WIDTH), traffic.requests[0]
    for answer in 1, 2:
        rows = [
            pack_example(request, Answer(answer, entry), doubts=0, confirms=False)
            for entry in range(MAX_EXAMPLES)
        ]
        examples.extend([*rows, b"junk"])
        proposal = examples.propose(request)
        assert (proposal.answer, proposal.rival) == ((answer, MAX_EXAMPLES - 1), None)
        assert len(examples) == MAX_EXAMPLES
