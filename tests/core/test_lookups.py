"""Code that a task finds in a registry of Python's, Celery's or Django's is in its version."""

import importlib
import os
from textwrap import dedent

import pytest

from cache_middleware.keys.versions import code_version

MODELS = "from django.db import models\nclass {0}(models.Model):\n    {1}"
PROJECT = {
    "site_settings.py": """
        INSTALLED_APPS = ["proj", "shop", "accounts", "news"]
        AUTH_USER_MODEL, ROOT_URLCONF = "accounts.User", "urls"
    """,
    "proj/__init__.py": "",
    "proj/models.py": MODELS.format("Order", "item = models.ForeignKey('shop.Item', print)"),
    "proj/base.py": "class Tool: ...",
    "shop/models.py": MODELS.format("Item", "label = ''"),
    "accounts/models.py": MODELS.format("User", "label = ''"),
    "news/models.py": MODELS.format("Story", "order = models.ForeignKey('shop.Item', print)"),
    "shop/templatetags/prices.py": "",
    "urls.py": "from django.urls import include\ndef routes(): include('shop.urls')",
    "shop/urls.py": "from . import views",
    "shop/views.py": "",
    "proj/names.py": "TIDY = 'tidy'",
    "proj/signals.py": "from django.dispatch import Signal\npaid = Signal()",
    "receivers.py": "from proj.signals import paid\ndef note(**_): ...\npaid.connect(note)",
    "production.py": "",
    "plugin.py": "from proj.base import Tool\nclass Search(Tool): ...",
    "others.py": """
        from celery import Celery
        @Celery().task(name="tidy", lazy=False, shared=False)
        def tidy(): ...
    """,
}
ENV = {"DJANGO_SETTINGS_MODULE": "site_settings", "CELERY_CONFIG_MODULE": "production"}
ROUTES = {"urls.py", "shop/urls.py"}
FOUND = {
    "from proj.models import Order": {"shop/models.py", "news/models.py"},
    "from django.contrib.auth import get_user_model": {"accounts/models.py"},
    "from django.apps import apps; apps.get_model": {
        f"{app}/models.py" for app in ("shop", "accounts", "news")
    },
    "from django.urls import reverse": ROUTES,
    "from django.template.loader import render_to_string": {"shop/templatetags/prices.py", *ROUTES},
    "from proj.signals import paid": {"receivers.py"},
    "from proj import names; app.signature(names.TIDY)": {"others.py"},
    "from proj.base import Tool; Tool.__subclasses__()": {"plugin.py"},
    "from proj.base import Tool": set(),
    "app.send_task('tidy')": {"others.py"},
    "print('tidy')": set(),
    "app.conf.model": {"production.py"},
}


def versions():
    """Of one function for each way, in a process that has started as a worker would."""
    importlib.import_module("django").setup()
    del os.environ["CELERY_CONFIG_MODULE"]  # Celery would import it
    for name in ("plugin", "others", "receivers"):
        importlib.import_module(name)
    os.environ.update(ENV)
    return [code_version([importlib.import_module(f"way{n}").ask]) for n in range(len(FOUND))]


@pytest.fixture
def deploy(releases):
    ways = {f"way{n}.py": f"def ask(app):\n    {way}" for n, way in enumerate(FOUND)}
    return lambda changes: releases.run(PROJECT | ways | changes, versions, ENV)


@pytest.mark.parametrize("file", sorted({"shop/views.py"}.union(*FOUND.values())))
def test_a_change_reaches_just_the_code_that_may_find_it(deploy, file):
    old, new = deploy({}), deploy({file: dedent(PROJECT[file]) + "\nX = 1"})
    changed = [way for way, *pair in zip(FOUND, old, new, strict=True) if pair[0] != pair[1]]
    assert changed == [way for way, files in FOUND.items() if file in files]
    assert [each.code for each in old] == [each.code for each in new], "callers still get hits"
