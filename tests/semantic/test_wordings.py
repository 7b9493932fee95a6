"""Each kind of harmless difference, beside the look-alikes in which it is not harmless."""

import pytest

from cache_middleware import Embedder, SemanticCache
from cache_middleware.semantic.matching import Matcher, is_about_now
from cache_middleware.semantic.matching.gist import gist
from cache_middleware.semantic.matching.lexicon import sections
from tests.semantic.words import embed_words

SAME = [
    ("Dear team, sorry to bug you. Is the ferry on time? Kind regards", "Is the ferry on time?"),
    ("ok so um why do kettles whistle lol", "Why do kettles whistle?"),
    ("I'd be grateful if you could list the noble gases :)", "List the noble gases"),
    ("Is a 12-lb turkey enough for $1,500?", "is a 12 pound turkey enough for 1500 dollars"),
    ("Is it open at 3:00 PM on July 4th?", "is it open at 3pm on 4 July"),
    ('Who sang "Blue in Green"?', "Who sang Blue in Green?"),
    ("Do U.K. trains take bikes w/o a booking?", "Do UK trains take bikes without a booking?"),
    ("Hwo do I renew my pasport?", "How do I renew my passport?"),
    ("Where is the Mediteranean deepest?", "Where is the Mediterranean deepest?"),
    ("My hen's been sneezing", "My hen has been sneezing"),
    ("Can I mix lime, sand and clay?", "Can I mix clay, lime and sand?"),
    ("Without a ladder, how do I clean gutters?", "How do I clean gutters without a ladder?"),
    ("How do I turn the porch light off?", "How do I turn off the porch light?"),
    ("Chad population", "What is the population of Chad?"),
    ("¿Cómo puedo cancelar mi póliza? Gracias", "como cancelo mi poliza"),
    ("Wie kann ich meine Tür streichen?", "Hallo, wie streiche ich meine Tuer"),
]
DIFFERENT = [
    ("Hello, Dolly songs", "Dolly songs"),
    ("Good morning, how are you in Dutch", "How are you in Dutch"),
    ("Hi, see you at six. Translate that to Greek", "See you at six. Translate that to Greek"),
    ("Text Ann that I am late, sorry", "Text Ann that I am late"),
    ("Write a note of thanks", "Write a note of"),
    ("Reply with this: done, thanks", "Reply with this: done"),
    ("What does idk mean?", "What does I do not know mean?"),
    ("May I write cant in a thesis?", "May I write cannot in a thesis?"),
    ("What does $? hold in zsh?", "What does $! hold in zsh?"),
    ("What is $?", "What is $!"),
    ("What does save! do in Rails?", "What does save do in Rails?"),
    ("French: how are you?", "French: how do you do?"),
    ("Correct: what are they doing?", "Correct: what is they doing?"),
    ("Is 5G enough?", "Is 5g enough?"),
    ("Is 20 Mb enough?", "Is 20MB enough?"),
    ("Wake me at 7am", "Wake me at 7pm"),
    ("Ship 5 lb of tea", "Ship £5 of tea"),
    ("How do I re-sign a lease?", "How do I resign a lease?"),
    ("What is perl made of?", "What is pearl made of?"),
    ("Is ethanal toxic?", "Is ethanol toxic?"),
    ("Email Kimberlee the invoice", "Email Kimberley the invoice"),
    ("Search the logs for error", "Search the logs for mistake"),
    ("How do I pick a lock?", "How do I choose a lock?"),
    ("Is red wine and cheese good?", "Is red cheese and wine good?"),
    ("Fly from Oslo in May to Rome in June", "Fly from Oslo in June to Rome in May"),
    ("Who directed Alien?", "Who directed Aliens?"),
    ("Cancelo mi pedido", "Canceló mi pedido"),
    ("Wie kann ich das drucken?", "Wie kann ich das drücken?"),
]


def verdicts(a, b):
    return [Matcher().judge(*pair, 0.99).served for pair in ((a, b), (b, a))]


@pytest.mark.parametrize(("a", "b"), SAME)
def test_a_harmless_difference_is_served(a, b):
    assert verdicts(a, b) == [True, True]


@pytest.mark.parametrize(("a", "b"), DIFFERENT)
def test_its_look_alike_is_refused(a, b):
    assert verdicts(a, b) == [False, False]


@pytest.mark.parametrize(
    "sentence",
    [
        "Il rimborso è partito",
        "El reembolso ha salido",
        "O reembolso foi enviado",
        "Le colis est parti",
        "Заказ отправлен",
        "订单已经发货了",
        "The refund was sent",
        "That is what you sent",
        "When it arrives, I pay",
        "When payments fail, you retry",
        "The parcel which was sent to Bob arrived",
        "Will is coming",
        "Anyone can join",
        "Delete the account",
        "Do the transfer",
        "Okay",
    ],
)
@pytest.mark.parametrize("question", ["{}?", "{} ?!", "¿{}?", "{}\uff1f", "Hello, {}? Thanks"])
def test_a_mark_that_alone_makes_a_question_counts(sentence, question):
    for ending in ".", "!", "":
        assert verdicts(question.format(sentence), sentence + ending) == [False, False]


@pytest.mark.parametrize("sentence", ["Can't log in", "Como siempre llega tarde", "Was sent today"])
def test_a_full_stop_makes_a_statement_of_what_seems_to_ask(sentence):
    assert verdicts(sentence + "?", sentence + ".") == [False, False]


def test_it_counts_in_any_sentence_of_any_text():
    assert verdicts("It left? It arrived.", "It left. It arrived?") == [False, False]
    assert verdicts("Το δέμα έφυγε;", "Το δέμα έφυγε.") == [False, False]  # noqa: RUF001
    manual = "".join(f"Shelf {n} holds spare parts. " for n in range(40))
    assert verdicts(manual + "\nUser: It left?", manual + "\nUser: It left.") == [False, False]
    assert verdicts("Ciao, il rimborso è partito?", "il rimborso è partito ?") == [True, True]


@pytest.mark.parametrize(
    "text",
    [
        "What time is it right now?",
        "what\u2019s the time",
        "Who is currently on call?",
        "Show today's orders",
        "What's the weather in Oslo?",
        "¿Qué hora es?",
        "Wie spät ist es?",
        "Который час?",
        "现在几点",
        pytest.param("Shelves. " * 99 + "Is it open now? " + "Be brief. " * 99, id="long"),
    ],
)
def test_a_request_about_the_present_moment_is_known(text):
    assert is_about_now(text)


@pytest.mark.parametrize(
    "text",
    [
        "What is the time complexity of heapsort?",
        "Do you know why snow is white?",
        "How do I reset my password?",
        pytest.param("Shelves. " * 99 + "It is now red. " + "Shelves. " * 99, id="long"),
    ],
)
def test_other_requests_are_not_about_now(text):
    assert not is_about_now(text)


def test_a_request_about_now_gets_no_answer_that_is_kept_for_longer():
    matcher = Matcher(verify=lambda a, b: True)
    assert "present" in matcher.judge("Who is on call right now?", "Who is on call?", 0.99).reason


def test_every_phrase_rule_puts_back_only_what_it_has_kept():
    for line in (line for lines in sections("phrasing.txt").values() for line in lines):
        pattern, replacement = (part.split() for part in line.split("=>"))
        kept = {"X", "Y"} & {*pattern} | {*map(str, range(1, line.count("(") + 1))}
        assert {word for word in replacement if word.isdigit() or word in "XY"} <= kept, line


def test_the_default_embedder_finds_a_request_behind_typos_and_courtesies(redis_url):
    cache = SemanticCache(redis_url)
    cache.store("How does a dehumidifier work?", "By cooling air", tenant="acme")
    typed = "Hello there, hope you're well! How does a dehumidifeir work? Have a nice day"
    assert cache.find(typed, tenant="acme").result == "By cooling air"


@pytest.mark.parametrize(
    ("simplify", "read"), [(None, "Hi, whats a mutx?"), (str.upper, "HI, WHATS A MUTX?")]
)
def test_another_embedder_reads_the_text_as_typed_unless_it_simplifies(redis_url, simplify, read):
    seen = []
    embedder = Embedder("spy", lambda t: seen.extend(t) or embed_words(t), simplify=simplify)
    SemanticCache(redis_url, embedder=embedder).store("Hi, whats a mutx?", 1, tenant="acme")
    assert seen == [read]


def test_the_gist_is_never_empty():
    assert gist("Thanks!") == "Thanks!"
