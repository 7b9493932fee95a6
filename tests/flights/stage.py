"""Sets flights up, on a deployment of `tests.apps.flights`."""

from uuid import uuid4

from worker.local import wait_until

APP = "tests.apps.flights"
PATIENCE = 60


class Stage:
    """Everything of the deployment and of its app's module is reachable here too."""

    def __init__(self, deployment):
        self._deployment = deployment

    def __getattr__(self, name):
        is_of_app = not hasattr(self._deployment, name)
        return getattr(self._deployment.tasks if is_of_app else self._deployment, name)

    def lead(self, task, label, *more, **options):
        """Return a call whose body has begun."""
        before = len(self.runs(label))
        result = task.apply_async([label, *more], **options)
        self.await_runs(label, before + 1)
        return result

    def follow(self, task, *call, way="in a worker", count=3, **options):
        """Return calls that are waiting. One that names its id always goes to a worker."""

        def send():
            own_id = {} if way == "at the caller" else {"task_id": str(uuid4())}
            return task.apply_async(call, **own_id, **options)

        before = self.waiting()
        results = [send() for _ in range(count)]
        self.await_waiting(before + count)
        assert all((each.id in self.logs()) == (way == "in a worker") for each in results)
        return results

    def waiting(self):
        with self.server.client(0) as broker:
            return sum(map(broker.hlen, broker.scan_iter("*:waiting:*", _type="hash")))

    def await_waiting(self, count):
        wait_until(lambda: self.waiting() == count, PATIENCE, f"{count} waiting calls")

    def await_runs(self, label, count=1):
        wait_until(lambda: len(self.runs(label)) >= count, PATIENCE, f"run {count} of {label}")
        return self.runs(label)[count - 1]

    def await_state(self, result, state):
        wait_until(lambda: result.state == state, PATIENCE, state)


def value(result):
    """Or its error."""
    return result.get(timeout=PATIENCE, propagate=False)


def values(results):
    return [value(result) for result in results]
