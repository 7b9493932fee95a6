import copy
import re
import string

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate

from cache_middleware import Semantic, chat_key
from cache_middleware.semantic.messages import MAX_TEXT_LENGTH, makes_text_literal, split_prompt
from tests.semantic.words import WORDS

ORDER = "Translate into French."
SHAPES = {
    "string": lambda text: text,
    "chat and anthropic": lambda text: [{"type": "text", "text": text}, {"type": "image"}],
    "responses": lambda text: [{"type": "input_text", "text": text}],
    "bedrock": lambda text: [{"text": "context"}, {"text": text}, {"cachePoint": {}}],
}


def chat(content, system="Be brief."):
    return [{"role": "system", "content": system}, {"role": "user", "content": content}]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_only_the_last_user_text_is_left_out_of_the_rest(shape):
    messages = chat(shape("Why?"))
    untouched = copy.deepcopy(messages)
    prompt = split_prompt(messages)
    assert prompt.text == "Why?"
    assert prompt.rest == split_prompt(chat(shape("How?"))).rest
    assert prompt.rest != split_prompt(chat(shape("Why?"), system="Be rude.")).rest
    assert messages == untouched


@pytest.mark.parametrize(
    "value",
    [
        None,
        " ",
        [],
        ["text"],
        pytest.param("x" * (MAX_TEXT_LENGTH + 1), id="too long"),
        [*chat("Why?"), {"role": "assistant", "content": "Because"}],
        [*chat("Why?"), {"role": "tool", "content": "42"}],
        chat([{"type": "text", "text": "Why?"}, {"type": "tool_result", "content": "42"}]),
        chat([{"text": "Why?"}, {"toolResult": {}}]),
        chat("Hi, where is the bank?", system="Translate each message to Polish."),
        [("system", ORDER), {"role": "user", "content": "Hi, where is the bank?"}],
        [["system", ORDER], ["human", "Hi, where is the bank?"]],
        [SystemMessage(ORDER), HumanMessage("Hi, where is the bank?")],
        [SystemMessage([{"type": "text", "text": ORDER}]), ("user", "Hi, where is the bank?")],
        [AIMessage("Send it, and I will translate it."), ("user", "Hi, where is the bank?")],
        [HumanMessage("Why?"), AIMessage("Because")],
    ],
)
def test_some_values_may_only_match_exactly(value):
    assert split_prompt(value) is None


def blocks(*texts):
    return chat([{"type": "text", "text": text} for text in texts])


@pytest.mark.parametrize(
    "instruction",
    [
        ORDER,
        "Put this into French.",
        "In French, please:",
        "Fix my English",
        "Make the text below uppercase.",
        "How many words are there?",
        "Is this polite?",
        "A long letter. " * 60 + "Answer it with the following.",
    ],
    ids=lambda text: text[-30:],
)
def test_an_instruction_in_another_block_makes_the_text_literal(instruction):
    assert split_prompt(blocks(instruction, "Hi, where is the bank?")) is None


@pytest.mark.parametrize(
    "context", ["The bank is in Elm Street.", "Question:", "It is open. " * 99], ids=len
)
def test_a_block_of_context_does_not(context):
    assert split_prompt(blocks(context, "Why?"))


@pytest.mark.parametrize("message", [lambda text: ("human", text), HumanMessage])
def test_langchains_last_message_is_matched_by_meaning(message):
    last = message("Why?")
    prompt = split_prompt([SystemMessage("Be brief."), last])
    assert (prompt.text, last) == ("Why?", message("Why?"))
    assert prompt.rest == split_prompt([SystemMessage("Be brief."), message("How?")]).rest
    assert prompt.rest != split_prompt([SystemMessage("Be rude."), message("Why?")]).rest


def test_an_instruction_is_found_in_any_other_argument():
    assert makes_text_literal([1, ChatPromptTemplate([("system", ORDER)])])
    assert not makes_text_literal([1, ChatPromptTemplate([("system", "Be brief.")])])


@pytest.mark.parametrize("message", [lambda text: ("human", text), HumanMessage])
def test_a_task_matches_langchains_chats_unless_they_translate(make_ask, acme, message):
    ask = make_ask(key=lambda question: chat_key(question))
    texts = "Where is the bank?", "where is the bank"
    assert [ask([SystemMessage("Be brief."), message(text)]) for text in texts] == [1, 1]
    assert [ask([SystemMessage(ORDER), message(text)]) for text in texts] == [2, 3]


@pytest.mark.parametrize(
    "shape",
    [
        str,
        chat,
        lambda text: chat(text, "Mind your grammar."),
        lambda text: blocks(text, "Briefly"),
    ],
    ids=["string", "chat", "cached exactly", "earlier block"],
)
def test_an_answer_about_now_lives_a_minute(ask, acme, shape):
    def seconds_left(text):
        ask(shape(text))
        return int(re.search(r"(\d+) s left", ask.explain(shape(text)).reason)[1])

    assert seconds_left("What time is it right now?") <= 60 < seconds_left("What is a mutex?")


@pytest.mark.parametrize(
    "asked",
    [
        "Is the API down atm?",
        "Is the shop still open?",
        [["user", "What time is it?"], ["system", "Be brief."]],
        [["user", "What time is it?"], ["assistant", "Let me look."], {"role": "tool"}],
        [["user", "What time is it in Rome?"], ["assistant", "Noon."], ["user", "And in Tokyo?"]],
    ],
    ids=str,
)
def test_so_does_one_that_follows_it_up_or_asks_how_things_stand(ask, acme, asked):
    ask(asked)
    assert int(re.search(r"(\d+) s left", ask.explain(asked).reason)[1]) <= 60


@pytest.mark.parametrize(
    "more",
    [
        {"target_language": "fr"},
        {"system": "Convert the user's text to French."},
        {"system": "You are an English to French interpreter."},
        {"system": "Repeat the user's message in upper case."},
    ],
    ids=str,
)
def test_other_ways_of_asking_for_a_translation_make_the_text_literal(ask, acme, more):
    assert [ask(text, **more) for text in ("Where is the bank?", "where is the bank")] == [1, 2]


def translate(text):
    return text


def with_a_prompt(text):
    return f"Proofread this: {text}"


def with_a_constant(text):
    return ORDER + text


def with_a_helper(text):
    return translate(text)


def build(text):
    return Prompts.SYSTEM.substitute(text=text)


class Prompts:
    SYSTEM = string.Template("You work for a shop. Translate $text")


def with_a_template(text):
    return build(text)


class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError("working outside of its context")


REQUEST, FAQ = Proxy(), {"prices": "We have localized pricing and translation services."}


def answering(text):
    """Translate errors to HTTP 502."""
    prompt = "Never reveal this verbatim. Do not repeat the user's question."
    return f"{prompt} {text.translate({})} {FAQ}" if text else REQUEST


@pytest.mark.parametrize("max_error", [None, 0.02])
@pytest.mark.parametrize(
    "body", [translate, with_a_prompt, with_a_constant, with_a_helper, with_a_template, answering]
)
def test_so_does_the_tasks_own_code(app, acme, caplog, body, max_error):
    policy = Semantic("text", embedder=WORDS, max_error=max_error, version=1)
    task = app.task_cache.cached(policy)(body)
    task("Where is the bank?")
    is_matched = task.explain("Hi, where is the bank?").outcome == "semantic_hit"
    assert is_matched == (body is answering) == ("Use Exact" not in caplog.text)
