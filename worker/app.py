"""The reference app: `celery -A worker.app worker`."""

from celery import Celery

from cache_middleware import TaskCache

app = Celery("agents")
app.config_from_object("worker.settings")
cache = TaskCache(app)
