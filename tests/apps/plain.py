"""An app without the cache, for testing the fixtures themselves."""

from tests.support.app import hold, make_app, record_run

app = make_app()


@app.task(acks_late=True, reject_on_worker_lost=True)
def held(label):
    count = record_run(label)
    hold()
    return count
