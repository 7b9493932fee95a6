# The reference deployment: one image for workers, beat and Flower.
FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY cache_middleware cache_middleware
RUN pip install --no-cache-dir 'pip>=25.1' \
    && pip install --no-cache-dir '.[semantic,flower]' --group worker
COPY tasks tasks
COPY worker worker

RUN useradd --uid 10001 --create-home celery && install -d -o celery /home/celery/models
USER 10001
WORKDIR /home/celery
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 HF_HOME=/home/celery/models

CMD ["celery", "-A", "worker.app", "worker"]
