"""A Django project that keeps Celery's results and schedule in its database."""

import os

from tests.support.app import FOLDER_VARIABLE

SECRET_KEY = "only for the tests"
INSTALLED_APPS = ["django_celery_results", "django_celery_beat"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{os.environ[FOLDER_VARIABLE]}/site.sqlite3",
        "OPTIONS": {"timeout": 60, "transaction_mode": "IMMEDIATE"},
    }
}
