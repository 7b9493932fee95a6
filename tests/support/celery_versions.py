"""For tests of features that the oldest supported Celery lacks."""

import celery
import pytest


def needs_celery(*version, reason):
    return pytest.mark.skipif(celery.VERSION[:2] < version, reason=f"this Celery has no {reason}")
