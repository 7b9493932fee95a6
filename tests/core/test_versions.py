"""A deploy that changes what a task would answer changes its version, and no other does."""

import importlib.util
import itertools
import sys

import pytest

SOURCE = """
import functools
import re
import string
from cache_middleware import Exact

SYSTEM = "Be brief."
STYLES = {"plain": "Use plain words.", "all": [SYSTEM]}
FOOTER = "Thanks."
TEMPLATE = string.Formatter().format("{} {}", "Dear", "you").split() + [FOOTER]
WORD = re.compile("[a-z]+")
UNUSED = 1
calls = 0
log = []

def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + "!"
    return wrapper

def deep():
    return "deep"

@logged
def helper(text, suffix="s"):
    return text.upper() + deep() + suffix

@functools.cache
def remembered():
    return "remembered"

class Writer:
    GREETING = "hello"
    def write(self):
        return self.GREETING

def unrelated():
    return "unrelated"

@app.task(shared=False)
def other_task():
    return "other"

class Base(app.Task):
    model = "small"
    def pick(self):
        return "picked" + self.model

@app.task(cache=Exact(ttl=60), name="ask", shared=False, bind=True, base=Base, max_retries=1)
def ask(self, question, limit=20):
    global calls
    calls += 1
    log.append(question)
    parts = [SYSTEM, STYLES["plain"], TEMPLATE, WORD.findall(question), string.digits]
    parts += helper(question), Writer().write(), remembered()
    return parts, other_task(), self.pick(), limit
"""


@pytest.fixture
def deploy(make_app, tmp_path, monkeypatch, acme):
    numbers = itertools.count()

    def load(source):
        path = tmp_path / f"release{next(numbers)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location("agent_tasks", path)
        module = importlib.util.module_from_spec(spec)
        module.app = make_app()
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("log.append(question)", "log.append(question * 2)"),
        ("Be brief.", "Be thorough."),
        ("Use plain words.", "Use long words."),
        ("Thanks.", "Bye."),
        ("[a-z]+", "[a-y]+"),
        ("upper()", "lower()"),
        ('"deep"', '"deeper"'),
        ('"!"', '"?"'),
        ('suffix="s"', 'suffix="z"'),
        ('"remembered"', '"forgotten"'),
        ('"hello"', '"hi"'),
        ('"other"', '"another"'),
        ('"small"', '"large"'),
        ('"picked"', '"chosen"'),
        ("limit=20", "limit=50"),
        ("limit=20", "limit=20, extra=None"),
        ("ttl=60", "ttl=5"),
        ("ttl=60", "ttl=60, tags=['new']"),
    ],
)
def test_a_change_gives_a_miss_and_older_code_still_invalidates(deploy, old, new):
    assert old in SOURCE
    before, after = deploy(SOURCE), deploy(SOURCE.replace(old, new))
    before.ask("q")
    after.ask("q")
    after.ask("q")
    assert after.calls == 1

    assert before.ask.invalidate("q") == 2
    after.ask("q")
    assert after.calls == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    calls += 1", "    # counted\n\n    calls   +=   1  # here"),
        ("parts = [SYSTEM, ", "parts = [\n        (SYSTEM),\n        "),
        ('"deep"', "'de' 'ep'"),
        ("import re", "\n\n\nimport re"),
        ("UNUSED = 1", "UNUSED = 2"),
        ('"unrelated"', '"still unrelated"'),
        ("max_retries=1", "max_retries=2"),
    ],
)
def test_comments_formatting_and_unrelated_code_keep_the_entries(deploy, old, new):
    assert old in SOURCE
    before, after = deploy(SOURCE), deploy(SOURCE.replace(old, new))
    after.log.append("state that a run has left")
    before.ask("q")
    after.ask("q")
    assert after.calls == 0


def test_a_version_of_ones_own_replaces_the_fingerprint(deploy):
    source = SOURCE.replace("ttl=60", "ttl=60, version='one'")
    deploy(source).ask("q")
    same, bumped = deploy(source.replace("brief", "long")), deploy(source.replace("one", "two"))
    same.ask("q")
    bumped.ask("q")
    assert (same.calls, bumped.calls) == (0, 1)


def test_a_file_edited_under_a_running_process_does_not_lend_it_the_new_version(deploy, tmp_path):
    edited = SOURCE.replace("upper()", "lower()")
    running = deploy(SOURCE)
    (tmp_path / "release0.py").write_text(edited)
    assert running.ask("q") != deploy(edited).ask("q")


LIBRARY = """
import functools
import types

prompts = types.ModuleType("library.prompts")
prompts.SYSTEM = "nested"

class Config:
    MODEL = "configured"

def bare(function):
    def wrapper(*args):
        return function(*args)
    return wrapper

def styled(*style):
    return lambda function: functools.wraps(function)(lambda *args: (style, function(*args)))
"""
STYLES = """
import pydantic
import library
from library import Config, bare, styled
from cache_middleware import Exact

TONE = "friendly"

class Request(pydantic.BaseModel):
    model: str = "small"

class Answer(pydantic.BaseModel):
    text: str = pydantic.Field(description="one line")

class Base(app.Task):
    examples = ["first example"]

@bare
def helper():
    return "helped"

@app.task(cache=Exact(), name="ask", shared=False, bind=True, base=Base)
@styled("formal", TONE)
def ask(self, request: Request):
    return Answer.model_json_schema(), self.examples, library.prompts.SYSTEM, Config.MODEL, helper()

@app.task(cache=Exact(), name="hidden", shared=False)
@bare
def hidden():
    return "behind a decorator"
"""


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("ask", "one line"),
        ("ask", "small"),
        ("ask", "first example"),
        ("ask", "formal"),
        ("ask", "friendly"),
        ("ask", "nested"),
        ("ask", "configured"),
        ("ask", "helped"),
        ("hidden", "behind a decorator"),
    ],
)
def test_schemas_decorators_and_dotted_constants_count(deploy, monkeypatch, task, text):
    def version(replacement):
        library = type(sys)("library")
        exec(LIBRARY.replace(text, replacement), vars(library))
        monkeypatch.setitem(sys.modules, "library", library)
        module = deploy(STYLES.replace(text, replacement))
        return getattr(module, task).cache_pipeline.plan.version

    assert version(text) == version(text) != version("changed")
