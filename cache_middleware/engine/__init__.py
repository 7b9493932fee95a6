"""The way of a call, its drivers, and what is built on it without Celery."""
