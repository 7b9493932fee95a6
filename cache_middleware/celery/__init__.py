"""The Celery side: the task mixin, waiting calls, the worker step and the sweeps."""
