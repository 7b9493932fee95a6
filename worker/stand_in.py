"""Lets the reference deployment run with no provider: each worker process starts a stand-in."""

import logging
import os

from celery import signals

from worker.provider import StandInProvider


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def start_stand_in(**_: object) -> None:
    if not os.environ.get("LLM_BASE_URL"):
        logging.getLogger(__name__).warning("LLM_BASE_URL is not set: using the stand-in provider")
        os.environ["LLM_BASE_URL"] = StandInProvider().start().openai_url
