"""Servers and workers as local processes on loopback, for the demo, tests and benchmarks."""

from worker.local.binaries import fetch_program, server_binary
from worker.local.celery import Worker, celery_command
from worker.local.process import LOOPBACK, Process, free_port, is_listening, wait_until
from worker.local.redis import RedisServer

__all__ = [
    "LOOPBACK",
    "Process",
    "RedisServer",
    "Worker",
    "celery_command",
    "fetch_program",
    "free_port",
    "is_listening",
    "server_binary",
    "wait_until",
]
