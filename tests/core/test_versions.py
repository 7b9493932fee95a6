"""A deploy that changes what a task would answer changes its version, and no other does."""

import importlib
import subprocess
import sys
import textwrap
from functools import partial

import pytest

from cache_middleware import tenant

APP = """
    import os
    from celery import Celery
    from cache_middleware import TaskCache

    app = Celery("proj", broker="memory://")
    app.conf.task_cache_url = os.environ["CACHE_SERVER"]
    TaskCache(app)
    runs = []
"""
TASK = """
from cache_middleware import Exact
from proj.app import app, runs

@app.task(cache=Exact())
def ask():
    runs.append(1)
    return answer()
"""
DJANGO = {"DJANGO_SETTINGS_MODULE": "site_settings"}


def case(answer, setup="", env=(), **others):
    """A project whose task answers with what a deploy puts in the place of WORD."""
    source = f"{setup}\ndef answer():\n    return {answer}\n{TASK}"
    names = {name.replace("__", "/").replace("_dot_", "."): text for name, text in others.items()}
    return {"proj/__init__.py": "", "proj/app.py": APP, "proj/tasks.py": source} | names, dict(env)


def settings_class(config="", field="model: str = 'none'"):
    return (
        "from pydantic import BaseModel, Field\nfrom pydantic_settings import BaseSettings\n"
        "class Llm(BaseModel):\n    name: str\n"
        f"class Settings(BaseSettings):\n    model_config = dict({config})\n    {field}\n"
    )


HELPER = "def f(): return 'WORD'"
PATHS = "from pathlib import Path\nHERE = Path(__file__).parent"
CONFIG = "import json, os\nCONFIG = json.load(open('config.json'))"
CHANGES = {
    "own constant": case("X", "X = 'WORD'"),
    "item assignment": case("D['k']", "D = {}\nD['k'] = 'WORD'"),
    "append": case("L[0]", "L = []\nL.append('WORD')"),
    "+=": case("L[0]", "L = []\nL += ['WORD']"),
    "under if": case("L[0]", "if app_is_on := True:\n    L = ['WORD']"),
    "under try": case("L[0]", "try:\n    L = ['WORD']\nexcept OSError:\n    L = []"),
    "unpacking": case("A[0]", "A, B = ['WORD'], []"),
    "registry": case("R[0]()", f"R = []\n@R.append\n{HELPER}"),
    "cached_property": case(
        "C().p",
        "import functools\nclass C:\n    @functools.cached_property\n    def p(_): return 'WORD'",
    ),
    "singledispatch": case(
        "f(1)",
        "import functools\n@functools.singledispatch\ndef f(x): ...\n"
        "@f.register\ndef _(x: int): return 'WORD'",
    ),
    "closure over a dict": case("f()", "f = (lambda d: lambda: d['k'])({'k': 'WORD'})"),
    "global": case("X", "X = 'WORD'\ndef reset():\n    global X\n    X = None"),
    "docstring": case("f.__doc__", "def f():\n    'WORD'"),
    "LangGraph node": case(
        "graph.invoke({})['text']",
        "from langgraph.graph import StateGraph\ndef node(state): return {'text': 'WORD'}\n"
        "graph = StateGraph(dict).add_node(node).set_entry_point('node').compile()",
    ),
    "helper": case("f()", "from proj.helpers import f", proj__helpers_dot_py=HELPER),
    "dict": case("m.D[1]", "from . import m", proj__m_dot_py="D = {1: 'WORD'}"),
    "prompt list": case("prompts.ALL[0]", "import prompts", prompts_dot_py="ALL = ['WORD']"),
    "helper's helper": case(
        "f()", "from a import f", a_dot_py="from b.c import *", b__c_dot_py=HELPER
    ),
    "import in a function": case(
        "g()", "def g():\n    from .late import f\n    return f()", proj__late_dot_py=HELPER
    ),
    "namespace in a namespace": case(
        "g()", "def g():\n    from x.y import z\n    return z.f()", x__y__z_dot_py=HELPER
    ),
    "import by name": case(
        "importlib.import_module('proj.plugins.' + 'A'.lower()).f()",
        "import importlib",
        proj__plugins__a_dot_py=HELPER,
    ),
    "folder added to sys.path": case(
        "g()",
        "def g():\n    import sys\n    sys.path.append('./vendor')\n    import v\n    return v.f()",
        vendor__v_dot_py=HELPER,
    ),
    "prompts about logs": case(
        "next(HERE.glob('*/*/*')).read_text()", PATHS, proj__prompts__logs__a="WORD"
    ),
    "plug-in": case(
        "TOOLS['f']()",
        "TOOLS = {}\nexec('import plugin')",
        plugin_dot_py=f"from proj.tasks import TOOLS\n{HELPER}\nTOOLS['f'] = f",
    ),
    "Celery's configuration": case(
        "app.conf.model",
        "from proj.app import app\napp.config_from_object('celeryconfig')",
        celeryconfig_dot_py="model = 'WORD'",
    ),
    "variable in lower case": case(
        "os.environ['llm_model'.upper()]", "import os", {"LLM_MODEL": "WORD"}
    ),
    "variable in a text": case("os.path.expandvars('${LLM}')", "import os", {"LLM": "WORD"}),
    "variable in a file": case(
        "os.path.expandvars(next(HERE.glob('*.yaml')).read_text())",
        f"import os\n{PATHS}",
        {"LLM": "WORD"},
        proj__a_dot_yaml="$LLM",
    ),
    "shipped file": case(
        "next(HERE.glob('*/*.j2')).read_text()", PATHS, proj__prompts__a_dot_j2="WORD"
    ),
    "literal path": case("open('texts/a.txt').read()", texts__a_dot_txt="WORD"),
    "joined path": case("(HERE.parent / 'a.md').read_text()", PATHS, a_dot_md="WORD"),
    "literal folder": case("next(Path('texts').iterdir()).read_text()", PATHS, texts__a="WORD"),
    "suffix": case(
        "read()",
        "from reader import read",
        reader_dot_py=f"{PATHS}\nread = Path(__file__).with_suffix('.txt').read_text",
        reader_dot_txt="WORD",
    ),
    "Path.glob": case("next(HERE.parent.glob('*.md')).read_text()", PATHS, a_dot_md="WORD"),
    "glob.glob": case(
        "open(*glob.glob('prompts_*.yaml')).read()", "import glob", prompts_a_dot_yaml="WORD"
    ),
    "name in an f-string": case(
        "open(f'prompt_{STYLE}.txt').read()", "STYLE = 'a'", prompt_a_dot_txt="WORD"
    ),
    "filtered listing": case(
        "open(*reader.NAMES).read()",
        "import reader",
        reader_dot_py="import os\n"
        "NAMES = [n for n in os.listdir(os.path.dirname(__file__)) if n.endswith('.md')]",
        a_dot_md="WORD",
    ),
    "variable in a matched file": case(
        "os.path.expandvars(next(HERE.parent.glob('*.yaml')).read_text())",
        f"import os\n{PATHS}",
        {"LLM": "WORD"},
        a_dot_yaml="$LLM",
    ),
    "binary file": case("(HERE / 'm.bin').read_text()[1:]", PATHS, proj__m_dot_bin="\0WORD"),
    "path in a variable": case(
        "open(os.environ['PROMPT']).read()", "import os", {"PROMPT": "{folder}/p"}, p="WORD"
    ),
    "variable": case("os.getenv('MODEL')", "import os", {"MODEL": "WORD"}),
    "variable by prefix": case(
        "env('MODEL')", "import os\nenv = lambda n: os.environ[f'LLM_{n}']", {"LLM_MODEL": "WORD"}
    ),
    "variable in two parts": case(
        "os.environ[f'{APP}_{NAME.upper()}']",
        "import os\nAPP, NAME = 'SHOP', 'model'",
        {"SHOP_MODEL": "WORD"},
    ),
    "variable of one word": case("os.environ['model'.upper()]", "import os", {"MODEL": "WORD"}),
    "variable that a configuration names": case(
        "os.environ[CONFIG['it']]", CONFIG, {"LLM": "WORD"}, config_dot_json='{"it": "LLM"}'
    ),
    "file that a configuration names": case(
        "open(CONFIG['it']).read()", CONFIG, config_dot_json='{"it": "b/c"}', b__c="WORD"
    ),
    "folder that a configuration names": case(
        "open(CONFIG['dir'] + '/' + 'A'.lower()).read()",
        CONFIG,
        config_dot_json='{"dir": "texts"}',
        texts__a="WORD",
    ),
    "folder that a variable names": case(
        "open(os.path.join(os.environ['TEXTS'], 'A'.lower())).read()",
        "import os",
        {"TEXTS": "texts"},
        texts__a="WORD",
    ),
    "module that a configuration names": case(
        "importlib.import_module(CONFIG['it']).f()",
        f"import importlib\n{CONFIG}",
        config_dot_json='{"it": "b.c"}',
        b__c_dot_py=HELPER,
    ),
    "binary file in a named folder": case(
        "(HERE / 'models' / ('M'.lower() + '.bin')).read_text()[1:]",
        PATHS,
        proj__models__m_dot_bin="\0WORD",
    ),
    "dotenv with no name": case(
        "dotenv.dotenv_values()['MODEL']", "import dotenv", _dot_env="MODEL=WORD"
    ),
    "dotenv of a stage": case(
        "Settings().model",
        "STAGE = 'prod'\n" + settings_class("env_file=f'.env.{STAGE}'"),
        _dot_env_dot_prod="MODEL=WORD",
    ),
    "variable that is no secret": case("os.getenv('SORT_KEY')", "import os", {"SORT_KEY": "WORD"}),
    "variable that only sounds like the host's": case(
        "os.getenv('BLOB_CONTAINER_NAME')", "import os", {"BLOB_CONTAINER_NAME": "WORD"}
    ),
    "variable with a dot": case("os.getenv('llm.model')", "import os", {"llm.model": "WORD"}),
    "dotenv": case(
        "dotenv.dotenv_values('.env')['MODEL']", "import dotenv", _dot_env="MODEL='WORD'"
    ),
    "pydantic prefix": case(
        "Settings().model", settings_class("env_prefix='app_'"), {"APP_MODEL": "WORD"}
    ),
    "pydantic nested": case(
        "Settings().llm.name",
        settings_class("env_nested_delimiter='__'", "llm: Llm"),
        {"LLM__NAME": "WORD"},
    ),
    "pydantic .env, imported late": case(
        "g()",
        "def g():\n    from .conf import Settings\n    return Settings().model",
        proj__conf_dot_py=settings_class("env_prefix='APP_', env_file='.env'"),
        _dot_env="# models\r\nexport app_model = WORD  # for now\r\n",
    ),
    "Django setting": case(
        "settings.LLM['model']",
        "from django.conf import settings",
        DJANGO,
        site_settings_dot_py="LLM = {'model': 'WORD'}",
    ),
    "Django setting by prefix": case(
        "getattr(settings, 'LLM_' + 'model'.upper())",
        "from django.conf import settings",
        DJANGO,
        site_settings_dot_py="LLM_MODEL = 'WORD'",
    ),
    "setting that Django reads": case(
        "default_storage.url('').strip('/')",
        "from django.core.files.storage import default_storage",
        DJANGO,
        site_settings_dot_py="MEDIA_URL = '/WORD/'",
    ),
    "Django setting that names code": case(
        "import_string(settings.BACKEND)()",
        "from django.conf import settings\nfrom django.utils.module_loading import import_string",
        DJANGO,
        site_settings_dot_py="BACKEND = 'backends.f'",
        backends_dot_py=HELPER,
    ),
    "Django template": case(
        "render_to_string('a.txt')[:]",
        "import django\ndjango.setup()\nfrom django.template.loader import render_to_string",
        DJANGO,
        site_settings_dot_py="import pathlib\nTEMPLATES = [{'DIRS': [pathlib.Path.cwd() / 't'], "
        "'BACKEND': 'django.template.backends.django.DjangoTemplates'}]",
        t__a_dot_txt="WORD",
    ),
}


def worded(texts, word):
    return {name: text.replace("WORD", word) for name, text in texts.items()}


def ask():
    tasks = importlib.import_module("proj.tasks")
    with tenant("acme"):
        return str(tasks.ask()), len(tasks.runs)


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_gives_the_new_answer_and_another_folder_the_stored_one(releases, redis_url, kind):
    contents, env = CHANGES[kind]
    if kind == "LangGraph node":
        importlib.import_module("langgraph.graph")  # once, not in each of the three processes
    answers = [
        releases.run(worded(contents, word), ask, worded(env, word) | {"CACHE_SERVER": redis_url})
        for word in ("old", "new", "new")
    ]
    assert answers == [("old", 1), ("new", 1), ("new", 0)]


PROJECT = {
    "proj/__init__.py": "",
    "proj/prompt.txt": "Be brief.",
    "proj/unused.py": "X = 1",
    "proj/tasks.py": """
        import os
        from django.conf import settings

        class Writer:
            size = 5

        def ask(a, b):
            names = "HOSTNAME", "POD_IP", "OPENAI_API_KEY", "HF_TOKEN", "DATABASE_URL", "IGNORED"
            found = [os.getenv(name) for name in (*names, "CI_JOB", "MODEL") if name]
            return found, settings.BASE_DIR, settings.LLM, settings.SECRET_KEY, {"data": ".env"}
    """,
    "site_settings.py": """
        import os, pathlib
        BASE_DIR = pathlib.Path(__file__).parent
        SECRET_KEY = os.environ["SECRET"]
        LLM = {"api_key": SECRET_KEY, "prompt": BASE_DIR / "proj" / "prompt.txt"}
        UNUSED = os.getenv("OTHER")
    """,
    ".env": "MODEL=small\nOPENAI_API_KEY=one\n",
}
ENV = DJANGO | {"SECRET": "one", "HF_TOKEN": "hf_" + "a1" * 17, "DATABASE_URL": "pg://u:one@db/x"}
BY_LINES = pytest.mark.xfail(sys.version_info[:2] == (3, 12), reason="its jumps depend on lines")
SOURCE = textwrap.dedent(PROJECT["proj/tasks.py"])


@pytest.mark.parametrize(
    ("contents", "env"),
    [
        ({"proj/tasks.py": "\ufeff" + "# Tasks.\n" * 300 + SOURCE.replace("\n", "\r\n")}, {}),
        pytest.param(
            {"proj/tasks.py": SOURCE.replace('"', "'").replace(" if", "\n  if")}, {}, marks=BY_LINES
        ),
        ({"proj/unused.py": "X = 2", "notes.txt": "", "out.csv": "1", "uploads/a.txt": "a"}, {}),
        ({"proj/app.log": "1", "proj/app.log.1": "", "proj/logs/a": "", "proj/b.png": b"\0"}, {}),
        ({".env": "# Ours.\nOPENAI_API_KEY=two\nHOSTNAME=b\nMODEL = 'small'\nOTHER=1"}, {}),
        ({}, {"HOSTNAME": "b", "POD_IP": "127.0.0.2", "OTHER": "1", "IGNORED": "1", "CI_JOB": "1"}),
        ({}, {"SECRET": "two", "OPENAI_API_KEY": "two", "HF_TOKEN": "hf_" + "b2" * 17}),
        ({}, {"DATABASE_URL": "pg://u:two@db/x"}),
    ],
)  # fmt: skip
def test_what_cannot_change_an_answer_keeps_the_version(releases, contents, env):
    before = releases.version(PROJECT, env=ENV)
    assert releases.version(PROJECT | contents, env=ENV | env) == before
    assert before.settings.keys() == {"DATABASE_URL", "MODEL", "settings.BASE_DIR", "settings.LLM"}


@pytest.mark.parametrize("name", ["OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT", "DATABASE_URL"])
def test_a_variable_changes_the_version_but_not_its_code(releases, name):
    old, new = (releases.version(PROJECT, env=ENV | {name: f"http://127.0.0.1/{n}"}) for n in "12")
    assert old.digest != new.digest
    assert old.code == new.code
    assert [each for each in old.settings if old.settings[each] != new.settings[each]] == [name]


def test_a_script_has_the_version_that_it_has_as_a_module(releases):
    script = """
        from cache_middleware.keys.versions import code_version
        class Style: ...
        def ask(style=Style): return style in {"a", "b", "c"}
        print(code_version([ask]).digest)
    """
    folder = releases.write({"script.py": script})
    ways = [["script.py"], ["-m", "script"], ["-c", "import script"]]
    assert len({subprocess.check_output([sys.executable, *way], cwd=folder) for way in ways}) == 1


def ask_or_invalidate(should_invalidate):
    tasks = importlib.import_module("proj.tasks")
    with tenant("acme"):
        return tasks.ask.invalidate() if should_invalidate else ask()[1]


@pytest.fixture
def deploy(releases, redis_url):
    """Call the task of a release, and return how often it ran. Or invalidate the call."""

    def run(policy="", parameters="", answer="1", should_invalidate=False):
        contents, _ = case(answer)
        source = contents["proj/tasks.py"].replace("Exact()", f"Exact({policy})")
        contents["proj/tasks.py"] = source.replace("ask()", f"ask({parameters})")
        action = partial(ask_or_invalidate, should_invalidate)
        return releases.run(contents, action, {"CACHE_SERVER": redis_url})

    return run


def test_older_code_invalidates_the_entries_of_newer_code(deploy):
    assert [deploy(), deploy(answer="2"), deploy(answer="2")] == [1, 1, 0]
    assert deploy(should_invalidate=True) == 2
    assert deploy(answer="2") == 1


def test_a_version_of_ones_own_replaces_the_code_but_not_the_policy_or_the_defaults(deploy):
    assert [deploy("version=1"), deploy("version=1", answer="2"), deploy("version=2")] == [1, 0, 1]
    assert deploy("version=1, ttl=5") == deploy("version=1, tags=['new']") == 1
    assert deploy("version=1", "limit=20") == deploy("version=1", "limit=50") == 1


@pytest.mark.parametrize("scopes", [("user", "global"), ("global", "user")])
def test_an_invalidation_reaches_a_release_with_another_scope(deploy, scopes):
    old, new = (f"scope={scope!r}" for scope in scopes)
    assert [deploy(new), deploy(old, should_invalidate=True), deploy(new)] == [1, 1, 1]
