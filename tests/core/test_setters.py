"""A module that the task does not import may still decide its answers, by setting a value."""

import importlib

import pytest

from cache_middleware import tenant
from cache_middleware.keys.versions import code_version

CONFIG = """
    import dataclasses

    MODEL = "none"
    PROMPTS = {"all": []}

    @dataclasses.dataclass
    class Options:
        model: str = "none"

        def use(self, model):
            self.model = model

    options = Options()

    def choose(model):
        global MODEL
        MODEL = model

    def remember(prompt):
        PROMPTS["all"].append(prompt)

    def start(model):
        choose(model)

    def prompt(text):
        def register(function):
            PROMPTS[text] = 1
        return register

    def describe(model):
        return [MODEL, model, PROMPTS]

    def check(model):
        problems = []
        problems.append(Options(model))
"""
TASKS = """
    import logging, os, msgpack
    from celery import Celery
    from cache_middleware import Exact, TaskCache
    from proj import config

    app = Celery("proj", broker="memory://")
    app.conf.task_cache_url = os.getenv("CACHE_SERVER")
    cache, logger = TaskCache(app), logging.getLogger()

    @cache.cached(Exact())
    def ask():
        held = config.MODEL, config.PROMPTS, config.options, config.Options.model
        held += (app.conf.get("llm"),)
        return str([*held, getattr(msgpack, "model", None)]), os.getpid()
"""
PROJECT = {"proj/__init__.py": "", "proj/config.py": CONFIG, "proj/tasks.py": TASKS}
SETTERS = [
    "from proj import config\nconfig.MODEL = 'WORD'",
    "\ufeffimport proj.config\r\nproj.config.MODEL='WORD'",
    "import os, proj.config as c\nc.MODEL += os.environ['CHOICE']",
    "from . import config\nsetattr(config, 'MODEL', 'WORD')",
    "from .config import (\n    MODEL,  # a name\n    PROMPTS as P,\n)\nP['one'] = 'WORD'",
    "from .config import *\nPROMPTS['all'].append('WORD')",
    "from .config import PROMPTS\nPROMPTS.update(\n    one='WORD',\n)",
    "from .config import Options\nOptions.model = 'WORD'",
    "from .config import options\noptions.model = 'WORD'",
    "from .config import options\noptions.use('WORD')",
    "from .config import choose\nchoose('WORD')",
    "from . import config, words\nconfig.remember(words.ONE)",
    "def ready():\n    from proj import config\n    config.choose('WORD')\nready()",
    "from .config import start\nstart('WORD')",
    "from .config import prompt\n@prompt('WORD')\ndef unused(): ...",
    "from .tasks import app\napp.conf.update(llm='WORD')",
    "import msgpack\nmsgpack.model = 'WORD'",
]


def ask():
    importlib.import_module("proj.main")
    with tenant("acme"):
        return importlib.import_module("proj.tasks").ask()


def version(ignored=()):
    importlib.import_module("proj.main")
    return code_version([importlib.import_module("proj.tasks").ask], ignored)


def with_main(source, word="WORD"):
    main = source.replace("WORD", word).encode()
    return PROJECT | {"proj/main.py": main, "proj/words.py": f"ONE = '{word}'"}


@pytest.mark.parametrize("source", SETTERS)
def test_a_deploy_that_changes_a_setter_gives_the_new_answer(releases, redis_url, source):
    old, new, again = (
        releases.run(with_main(source, word), ask, {"CACHE_SERVER": redis_url, "CHOICE": word})
        for word in ("old", "new", "new")
    )
    assert "old" in old[0]
    assert "new" in new[0]
    assert again == new  # with the id of the process that ran it


@pytest.mark.parametrize(
    "statement",
    [
        "print(config.MODEL, 'WORD')",
        "# config.MODEL = 'WORD'",
        "config.describe('WORD')",
        "config.check('WORD')",
        "config.PROMPTS.get('WORD')",
        "config.PROMPTS['all'] == 'WORD'",
        "config = 'WORD'",
        "tasks.logger.info('WORD')",
        "tasks.app.conf.beat_schedule = {'WORD': {}}",
        "sys.path.append('WORD')",
        "words.ONE = 'WORD'",
    ],
)
def test_a_module_that_sets_nothing_of_the_tasks_does_not_count(releases, statement):
    source = f"import sys\nfrom proj import config, tasks, words\n{statement}"
    old, new = (releases.run(with_main(source, word), version) for word in ("old", "new"))
    assert old == new
    assert "proj.main" not in old.settings


def test_a_caller_without_the_setter_runs_the_same_code_as_its_workers(releases):
    caller, worker = (releases.run(with_main(source), version) for source in ("", SETTERS[0]))
    assert caller.code == worker.code
    assert caller.digest != worker.digest
    assert worker.settings.keys() - caller.settings.keys() == {"proj.main"}


def version_without_main():
    return version(["proj.main"])


def test_a_setter_can_be_ignored(releases):
    ignoring = releases.run(with_main(SETTERS[0]), version_without_main)
    assert ignoring == releases.run(with_main(""), version)


def test_so_does_the_setter_of_what_a_setter_reads(releases):
    def deploy(word):
        contents = with_main("from . import first, second") | {
            "proj/first.py": f"from . import words\nwords.ONE = '{word}'",
            "proj/second.py": "from . import config, words\nconfig.MODEL = words.ONE",
        }
        return releases.run(contents, version)

    assert deploy("old") != deploy("new")
