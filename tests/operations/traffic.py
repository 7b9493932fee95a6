"""Calls of tests/apps/operated.py that leave every kind of record."""

from cache_middleware import tenant
from cache_middleware.store.activity import read_flights, server_time
from worker.local import wait_until

APP = "tests.apps.operated"
TIMEOUT = 60
ORDER = "What is the status of the parcel that belongs to my order number {}?"


def ask_around(tasks, suffix=""):
    """One miss, one semantic hit and one refusal; and a miss and a match in shadow mode."""
    question = ORDER.format(123) + suffix
    assert tasks.ask(question) == tasks.ask(question.replace(" ", "  ", 1))
    tasks.ask(ORDER.format(124) + suffix)
    tasks.shadowed(question)
    tasks.shadowed(question.replace(" ", "  ", 1))


def read_thrice(tasks, name, doc="a"):
    with tenant(name):
        values = [tasks.read(doc) for _ in range(3)]
    tasks.cache.store.hits.flush()  # Flower and the commands are other processes
    return values


def start_flight(deployment, name, followers):
    """Return the leader's result and its followers'. They wait for the gate."""
    tasks, store = deployment.tasks, deployment.tasks.cache.store
    with tenant(name):
        results = [tasks.held.delay(name)]
        wait_until(lambda: deployment.runs(f"held {name}"))
        results += [tasks.held.delay(name) for _ in range(followers)]

    def waiting():
        flights = read_flights(store, [store.keyspace.of(name)], server_time(store))
        return [flight.followers for flight in flights if flight.task == "held"]

    wait_until(lambda: waiting() == [followers])
    return results


def finish(deployment, results):
    deployment.release()
    return [result.get(TIMEOUT) for result in results]
