from cache_middleware.store.activity import read_flights, server_time
from worker.local import wait_until


def await_followers(store, count):
    def followers():
        flights = read_flights(store, store.namespaces(), server_time(store))
        return sum(flight.followers for flight in flights)

    wait_until(lambda: followers() == count, 60)
