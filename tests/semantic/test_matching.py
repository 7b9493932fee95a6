import itertools
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from celery.exceptions import SoftTimeLimitExceeded

import cache_middleware
from cache_middleware import entailment_verifier
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.calibrate import calibrate
from cache_middleware.semantic.labelled_pairs import read_pairs
from cache_middleware.semantic.matching import RULES_VERSION, Matcher, normal_form

PAIRS = Path(__file__).parent / "pairs"
POLICY = "".join(f"Shelf {n} holds the spare parts of aisle {n + 1}. " for n in range(40))
MARKS = "hi please thanks why the , . ? ! : ' \" ` § §0 @list \n - 's not and of é 東 Bob ² is"
RETYPINGS = str.lower, str.upper, "{}?".format, "Hi, {} Thanks".format, lambda text: text[:-1]
FREE_REWORDING = "Is a permit required to build a shed?", "Do I need a permit to build a shed?"


def served(a, b, similarity=0.99, **options):
    forward, backward = (Matcher(**options).judge(*pair, similarity) for pair in ((a, b), (b, a)))
    assert forward.served == backward.served
    return forward.served


def test_the_default_serves_most_rewordings_and_almost_no_near_miss():
    result = calibrate(read_pairs(PAIRS / "held_out.jsonl"), thresholds=[])
    assert len(result.wrong_hits) <= 0.01 * result.different
    assert len(result.missed) <= 0.3 * result.same


def test_no_near_miss_passes_for_harmless():
    different = [pair for pair in read_pairs(PAIRS / "development.jsonl") if not pair.same]
    assert len(different) > 1000
    assert [pair[:2] for pair in different if served(pair.a, pair.b, 0.84)] == []


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("What happens when I reboot an instance?", "What happens when I restart an instance?"),
        ("What is the price per unit?", "What is the cost per unit?"),
        ("How do I update my phone?", "How do I change my phone?"),
        ("How do I remove a user?", "How do I delete a user?"),
        ("How do I shrink an image?", "How do I shrink a photo?"),
        ("What is the meaning of life?", "What is life?"),
        ("What is Oslo like?", "What is Oslo?"),
    ],
)
def test_a_word_with_a_second_sense_is_no_synonym(a, b):
    assert not served(a, b, 1.0)


def test_the_rules_version_follows_their_files(tmp_path):
    copy = shutil.copytree(Path(cache_middleware.__file__).parent, tmp_path / "cache_middleware")

    def version():
        script = "from cache_middleware.semantic.matching import *; print(RULES_VERSION, end='')"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert version() == RULES_VERSION
    with (copy / "semantic/matching/data/synonyms.txt").open("a") as file:
        file.write("tin can\n")
    assert version() != RULES_VERSION


@pytest.mark.parametrize(
    ("a", "b", "enough", "too_little"),
    [
        ("Hi, could you tell me what a mutex is? Thanks!", "What is a mutex?", 0.71, 0.69),
        ("Where can I buy stamps?", "Where can I purchase stamps?", 0.86, 0.84),
        ("Does a cat need a bath?", "Does a cat need baths?", 0.96, 0.94),
    ],
)
def test_the_less_certain_a_difference_the_more_cosine_it_needs(a, b, enough, too_little):
    assert served(a, b, enough)
    assert not served(a, b, too_little)


def test_a_higher_threshold_holds_for_everyday_synonyms_too():
    assert not served(
        "Where can I buy stamps?", "Where can I purchase stamps?", 0.96, threshold=0.99
    )


def test_a_threshold_of_one_allows_only_case_and_spacing():
    assert served("what is  a mutex?", "What is a Mutex?", threshold=1.0)
    assert not served("Hi, what is a mutex?", "What is a mutex?", 1.0, threshold=1.0)


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        ("Track order 123", "Track order 124", "number"),
        ("What does du -h do?", "What does du -H do?", "identifier"),
        ("Translate to Dutch: hi, sit down", "Translate to Dutch: sit down", "literal"),
        ("Run:\n  if x:\n    y()\n  z()", "Run:\n  if x:\n    y()\n    z()", "literal"),
        ("How do I mute a contact?", "How do I unmute a contact?", "opposite"),
        ("Does smoking cause stress?", "Does stress cause smoking?", "places"),
        ("Who is the mayor of Lyon?", "Who was the mayor of Lyon?", "tense"),
        ("List the moons of Mars", "Describe the moons of Mars", "form"),
        ("Is it flavor or flavour?", "Is it flavor or flavor?", "literal"),
        ("Cut the price by 5", "Cut the price to 5", "role"),
        ("Hello!", "Thanks!", "courtesies"),
    ],
)
def test_no_verifier_overrules_a_difference_that_matters(a, b, reason):
    verdict = Matcher(verify=lambda a, b: True).judge(a, b, 0.99)
    assert not verdict.served
    assert reason in verdict.reason


def test_a_farther_candidate_is_served_when_the_nearest_is_refused():
    verdict = Matcher().choose(
        "Track order 12", [("Track order 21", 0.99), ("track order 12", 0.9)]
    )
    assert (verdict.index, verdict.served) == (1, True)


def test_only_the_request_in_a_long_prompt_may_differ():
    prompt = POLICY + "\nUser: Where is the lift?"
    assert served(prompt, POLICY + "\nUser: Hi, where's the lift? Thanks")
    assert served("Please summarize.\n" + POLICY, "Summarize\n" + POLICY)
    assert not served(prompt, POLICY + "\nUser: Where is the exit?")
    assert not served(prompt, prompt.replace("Shelf 20 holds", "Shelf 20 held"))
    assert not served("Translate. " + prompt, "Translate. " + POLICY + "\nUser: Where's the lift?")


def test_english_rules_stay_out_of_other_languages():
    assert served("Hola, ¿dónde está la playa?", "dónde está la playa")
    assert not served("Vamos a comer, niños", "Vamos a comer niños")


def test_a_verifier_reaches_further_for_a_text_that_stands_alone():
    matcher, (text, stored) = Matcher(verify=lambda a, b: True), FREE_REWORDING
    assert matcher.choose(text, [(stored, 0.82)]).served
    assert not matcher.choose(text, [(stored, 0.82), ("Do sheds need gutters?", 0.72)]).served
    assert not matcher.choose(text, [(stored, 0.78)]).served


def test_a_verifier_is_asked_three_times_a_lookup_at_most():
    asked = []
    matcher = Matcher(verify=lambda a, b: bool(asked.append(b)))
    assert not matcher.choose(FREE_REWORDING[0], [(FREE_REWORDING[1], 0.9)] * 8).served
    assert len(asked) == 3


@pytest.mark.parametrize("verify", [lambda a, b: 1 / 0, lambda a, b: 0.01, lambda a, b: "no"])
def test_a_verifier_that_fails_or_gives_no_bool_refuses(verify):
    assert served(*FREE_REWORDING, verify=lambda a, b: True)
    assert not served(*FREE_REWORDING, verify=verify)


def test_a_time_limit_passes_through_a_verifier():
    def verify(a, b):
        raise SoftTimeLimitExceeded

    with pytest.raises(SoftTimeLimitExceeded):
        served(*FREE_REWORDING, verify=verify)


def test_the_real_verifier_vouches_only_for_mutual_entailment_in_english():
    verify = entailment_verifier()
    verify.prepare()
    assert served(*FREE_REWORDING, verify=verify)
    assert not verify("Can I freeze cooked rice?", "Can I freeze rice?")
    assert not verify("Il treno parte alle nove", "Il treno parte alle nove in punto")


@pytest.mark.parametrize("threshold", [0, 1.5, float("nan"), "0.9", True])
def test_a_wrong_threshold_is_named(threshold):
    with pytest.raises(ConfigurationError, match="threshold"):
        Matcher(threshold)


def test_any_text_gets_a_verdict_and_another_number_is_never_served():
    parts = MARKS.split(" ")
    rng, matcher = random.Random(7), Matcher(verify=lambda a, b: True)
    for _ in range(3000):
        a, b = (rng.choice(["", " "]).join(rng.choices(parts, k=rng.randint(1, 7))) for _ in "ab")
        assert matcher.judge(a, b, 0.99).reason
        assert not matcher.judge(f"{a} 12 {b}", f"{a} 13 {b}", 0.99).served


@pytest.mark.parametrize(
    "texts",
    [
        ["What is a mutex?", "whats a mutex", "Hi, could you tell me what a mutex is? Thanks!"],
        ["How do I track order 123?", "How can I track order 123, please?"],
        ["¿Cómo puedo cancelar mi póliza? Gracias", "Hola, cómo cancelo mi póliza"],
    ],
)
def test_harmless_rewordings_have_one_normal_form(texts):
    (form,) = set(map(normal_form, texts))
    assert form is not None


def test_a_long_text_or_a_bare_courtesy_has_no_normal_form():
    assert [normal_form(text) for text in (POLICY, "Thanks!", "")] == [None] * 3


def test_texts_with_one_normal_form_are_served_for_each_other_at_the_lowest_cosine():
    rng, by_form = random.Random(7), defaultdict(set)
    texts = [text for pair in read_pairs(PAIRS / "development.jsonl") for text in pair[:2]]
    texts += [change(text) for change in RETYPINGS for text in rng.sample(texts, 1000)]
    for text in texts:
        by_form[normal_form(text)].add(text)
    del by_form[None]
    pairs = [pair for texts in by_form.values() for pair in itertools.pairwise(sorted(texts))]
    assert len(pairs) > 2000
    assert [pair for pair in pairs if not served(*pair, 0.7)] == []
