import pytest

from cache_middleware import tenant
from tests.operations.traffic import APP, TIMEOUT, ask_around, finish, start_flight
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, shared=True, cache_server=["--rdbcompression", "no"])

NAME, SECRET = "doomed-tenant", "confidential"


def use_everything(deployment, name, provider, suffix):
    tasks = deployment.tasks
    tasks.cache.set_quota(name, max_entries=100)
    with tenant(name):
        ask_around(tasks, suffix=f" {suffix}")
        tasks.read(suffix)
        tasks.read(object())
        for _ in range(2):
            tasks.chat(f"{suffix} " * 2000, provider.openai_url)
        deployment.release()
        tasks.held(suffix * 10_000)


def traces(deployment):
    """The keys whose name or content tells of the tenant, in every database of the cache server."""
    needles = [NAME, SECRET, deployment.tasks.cache.store.keyspace.of(NAME).id]
    with deployment.cache_server.client() as client:
        assert client.info("keyspace").keys() <= {"db0"}
        return {
            key.decode().rpartition("}:")[2].partition(":")[0]
            for key in client.scan_iter()
            if any(needle.encode() in key + (client.dump(key) or b"") for needle in needles)
        }


def test_a_purge_leaves_nothing_of_a_tenant_and_all_of_another(deployment, tasks, provider):
    use_everything(deployment, NAME, provider, SECRET)
    use_everything(deployment, "other", provider, "public")
    others = tasks.cache.stats("other"), tasks.cache.usage("other")
    kinds = {"book", "c", "v", "t", "e", "m", "stats", "minutes", "recent", "matches", "quota"}
    assert traces(deployment) >= kinds | {"tenants", "claims"}
    assert tasks.cache.usage(NAME)

    tasks.cache.purge(NAME)
    assert traces(deployment) == set()
    assert tasks.cache.usage(NAME) == []
    assert (tasks.cache.stats("other"), tasks.cache.usage("other")) == others


def test_a_run_that_outlives_the_purge_does_not_bring_the_tenant_back(deployment, tasks, provider):
    with tenant(NAME):
        chat = tasks.chat.delay(SECRET, provider.openai_url, gate="gate")
    wait_until(lambda: deployment.runs("chat"))
    flight = start_flight(deployment, NAME, followers=0)
    tasks.cache.purge(NAME)
    assert finish(deployment, flight) == [NAME]
    assert chat.get(TIMEOUT) > 0
    assert traces(deployment) == set()


def test_a_purge_leaves_nothing_after_a_restart_of_the_server(deployment, tasks, provider):
    use_everything(deployment, NAME, provider, SECRET)
    deployment.cache_server.restart(keep_data=True)
    tasks.cache.purge(NAME)
    assert traces(deployment) == set()


@pytest.mark.parametrize("other_tenants", [0, 3000], ids=["small fleet", "large fleet"])
def test_flower_shows_nothing_of_a_tenant_that_was_purged_elsewhere(
    deployment, tasks, provider, start_flower, other_tenants
):
    store = tasks.cache.store
    for n in range(other_tenants):
        store.counter.count(store.keyspace.of(str(n)), "read", "hit")
    use_everything(deployment, NAME, provider, SECRET)
    flower = start_flower("--tenant-metrics", env={"FLOWER_UNAUTHENTICATED_API": "true"})
    id = store.keyspace.of(NAME).id
    paths = ["/cache", "/api/cache", "/metrics"]
    assert all(NAME in flower.get(path).text for path in paths)

    tasks.cache.purge(NAME)
    for text in (flower.get(path).text for path in paths):
        assert [needle for needle in (NAME, SECRET, id) if needle in text] == []
    assert NAME not in flower.get("/cache", tenant_id=id).text
    assert flower.overview()["total"]["calls"] == other_tenants
    assert SECRET not in flower.log()
