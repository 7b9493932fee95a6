"""Celery settings of the reference deployment. Addresses come from the environment."""

import os

from celery.exceptions import ImproperlyConfigured


def _required(variable: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise ImproperlyConfigured(f"Set {variable} to the URL of a Redis or Valkey database.")


broker_url = _required("CELERY_BROKER_URL")
result_backend = _required("CELERY_RESULT_BACKEND")
task_cache_url = os.environ.get("TASK_CACHE_URL") or None

include = ["tasks.agent", "tasks.files", "tasks.llm", "tasks.writing", "worker.stand_in"]

# Each task can be repeated, so running one again after a crash is safe, and losing one is not.
task_acks_late = True
task_reject_on_worker_lost = True
# LLM calls are long: a worker reserves no more than it can start.
worker_prefetch_multiplier = 1
result_expires = 3600
worker_send_task_events = True
# The health check of beat's container watches the schedule file.
beat_sync_every = 1
