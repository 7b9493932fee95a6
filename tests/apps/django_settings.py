"""The settings of a Django project, with Celery's under their usual namespace."""

import json
import os

from tests.support.app import SETTINGS_VARIABLE

SECRET_KEY = "only for the tests"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
globals().update(
    (f"CELERY_{name.upper()}", value)
    for name, value in json.loads(os.environ[SETTINGS_VARIABLE]).items()
)
