"""The index and its local_indexes, on partitions that are large enough to have them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cache_middleware import local_embedder
from cache_middleware.keys.digests import digest
from cache_middleware.semantic.index import search as index
from cache_middleware.semantic.index.codes import Probe
from cache_middleware.semantic.index.local import local_indexes
from cache_middleware.semantic.index.search import Index, Partition, model_id
from cache_middleware.store import upkeep
from cache_middleware.store.address import Address
from cache_middleware.store.keyspace import Key
from cache_middleware.store.leases import Ending, put
from cache_middleware.store.store import Limits, Store
from tests.topologies.servers import cluster, moving_slot
from worker.local import wait_until


class Shelf:
    """One partition as one process sees it. Each has a local index of its own."""

    def __init__(self, url, tenant="acme", scope="scope", **limits):
        self.store = Store(Address(url), "test", Limits(**limits))
        self.namespace = self.store.keyspace.of(tenant)
        self.partition = Partition.of(self.namespace, scope, model_id("model", 384))

    def add(self, text, vector, ttl=60):
        key = Key(self.namespace, "task", digest(self.partition.scope, text))
        meaning = self.partition.meaning(Probe(text, vector))
        assert put(self.store, key, Ending(text, ttl=ttl, meaning=meaning)).is_entry

    def fill(self, vectors, name="filler", ttl=60):
        for at, vector in enumerate(vectors):
            self.add(f"{name} {at}", vector, ttl)

    def remove(self, text):
        assert upkeep.invalidate_call(
            self.store, self.namespace, digest(self.partition.scope, text)
        )

    def find(self, vector, text="", count=5, **options):
        found = Index(self.store, **options).search(self.partition, Probe(text, vector), 0.7, count)
        return [candidate.text for candidate in found]

    @property
    def copied(self):
        with local_indexes.hold((self.store.server, self.partition)) as held:
            return held.size


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def shelf(redis_url):
    local_indexes.start_anew()
    return Shelf(redis_url)


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def scattered(rng, count, width=384):
    return unit(rng.standard_normal((count, width)))


def around(rng, vector, cosine, count=1):
    noise = rng.standard_normal((count, len(vector)))
    noise = unit(noise - np.outer(noise @ vector, vector))
    return unit(cosine * vector + np.sqrt(1 - cosine**2) * noise)


def calls(client, command):
    return client.info("commandstats")[f"cmdstat_{command}"]["calls"]


@pytest.mark.parametrize("width", [2, 3, 64, 255, 256, 384, 1536])
def test_the_nearest_is_found_at_any_width(shelf, rng, width):
    vectors = scattered(rng, 200, width)
    shelf.fill(vectors)
    for vector in vectors[:40]:
        [query] = around(rng, vector, 0.85)
        best = int(shelf.find(query)[0].split()[1])
        assert vectors[best] @ query > (vectors @ query).max() - 0.005


def test_codes_never_change_within_a_version():
    vector = unit(np.sin(np.arange(384.0) ** 2))
    assert Probe("order 12", vector).sketch().hex().startswith("cd44534f7ece1f836ca06f9e993e559e")


@pytest.mark.parametrize("meanwhile", [0, 10, 63, 64, 200])
def test_what_another_process_stores_is_found_at_once(shelf, redis_url, rng, meanwhile):
    other = Shelf(redis_url)
    other.fill(scattered(rng, 50))
    [vector] = scattered(rng, 1)
    assert shelf.find(vector) == []

    other.fill(scattered(rng, meanwhile), "newer")
    other.add("newest", vector)
    assert shelf.find(vector) == ["newest"]
    assert shelf.copied == 51 + meanwhile

    other.remove("newest")
    assert shelf.find(vector) == []


def test_a_search_takes_one_round_trip_while_others_store(shelf, redis_client, rng):
    vectors = scattered(rng, 100)
    shelf.fill(vectors)
    shelf.find(vectors[0])
    shelf.fill(scattered(rng, 5), "newer")
    redis_client.config_resetstat()
    assert shelf.find(vectors[1]) == ["filler 1"]
    assert [calls(redis_client, "evalsha"), calls(redis_client, "mget")] == [1, 1]


def test_replies_stay_in_step_after_the_server_forgets_its_scripts(shelf, redis_client, rng):
    vectors = scattered(rng, 40)
    shelf.fill(vectors)
    for at in range(3):
        assert shelf.find(vectors[at]) == [f"filler {at}"]
        redis_client.script_flush()


def test_a_cluster_is_searched_even_while_the_slot_moves(rng):
    with cluster() as nodes:
        shelf, [vector] = Shelf(nodes[0].url), scattered(rng, 1)
        shelf.fill(around(rng, vector, 0.8, 30))
        [source] = [node for node in nodes if node.client().keys("*}:e:*")]
        shelf.find(vector)
        shelf.add("nearest", vector)
        assert shelf.find(vector, count=1) == ["nearest"]
        source.client().script_flush()
        assert shelf.find(vector, count=1) == ["nearest"]
        with moving_slot(shelf.namespace.prefix, source, nodes):
            source.client().delete(*source.client().keys("*}:e:*")[::2])  # as if they had moved
            assert shelf.find(vector) == []
            shelf.fill(around(rng, vector, 0.8, 30), "new")
            shelf.find(vector)
            shelf.add("moved", vector)
            assert shelf.find(vector, count=1) == ["moved"]


@pytest.mark.parametrize("others", [0, 40], ids=["read whole", "copied"])
def test_a_long_text_comes_back_whole(shelf, rng, others):
    vectors = scattered(rng, 4)
    texts = ["é" * 1023 + "a", "é" * 1024, "é" * 1024 + "a", "é" * 50_000]
    shelf.fill(scattered(rng, others))
    for text, vector in zip(texts, vectors, strict=True):
        shelf.add(text, vector)
    assert [shelf.find(vector) for vector in vectors] == [[text] for text in texts]


def test_an_invalidation_finds_all_that_lie_just_above_the_floor(shelf, rng):
    vectors = scattered(rng, 1000)
    shelf.fill(vectors)
    found = [shelf.find(around(rng, vector, 0.705)[0], ignore_breaker=True) for vector in vectors]
    assert found == [[f"filler {at}"] for at in range(1000)]


def test_the_nearest_is_found_in_a_crowd_where_none_stands_out(shelf):
    embedder = local_embedder()
    embedder.prepare()
    vectors = np.array([embedder.embed(f"Where is order {n}?") for n in range(70_000, 71_200)])
    stored, queries = np.delete(vectors, np.s_[::6], axis=0), vectors[::6]
    shelf.fill(stored)
    found = [f"filler {(stored @ query).argmax()}" in shelf.find(query) for query in queries]
    assert np.mean(found) >= 0.975  # of only 200; without rivals it is about 0.8


@pytest.mark.parametrize("crowd", [1, 30, 700])
def test_expired_entries_hide_no_live_one_behind_them(shelf, redis_client, rng, crowd):
    [vector] = scattered(rng, 1)
    shelf.add("alive", around(rng, vector, 0.85)[0])
    shelf.fill(around(rng, vector, 0.99, crowd), "dying", ttl=2)
    assert shelf.find(vector)[0].startswith("dying")
    wait_until(lambda: len(redis_client.keys("*}:e:*")) == 1)
    assert shelf.find(vector) == ["alive"]


def test_a_local_index_sheds_members_that_no_search_has_met(shelf, rng):
    vectors = scattered(rng, 400)
    shelf.fill(vectors)
    shelf.find(vectors[-1])
    assert shelf.copied == 400
    upkeep.set_quota(shelf.store, shelf.namespace, None, 100)
    assert shelf.find(vectors[-1]) == ["filler 399"]
    assert shelf.copied == 100


@pytest.mark.parametrize("event", ["flush", "purge", "restart"])
def test_a_local_index_starts_again_after(start_redis, rng, event):
    server = start_redis()
    shelf, old, new = Shelf(server.url), scattered(rng, 40), scattered(rng, 30)
    shelf.fill(old)
    assert shelf.find(old[0]) == ["filler 0"]
    {
        "flush": server.flush,
        "purge": lambda: upkeep.purge(shelf.store, shelf.namespace),
        "restart": lambda: server.restart(keep_data=True),
    }[event]()
    Shelf(server.url).fill(new, "new")
    assert [shelf.find(old[0]), shelf.find(new[0]), shelf.copied] == [[], ["new 0"], 30]


def test_entries_kept_over_a_restart_are_still_found(start_redis, rng):
    server = start_redis()
    shelf, vectors = Shelf(server.url, keep_after_restart=True), scattered(rng, 40)
    shelf.fill(vectors)
    assert shelf.find(vectors[0]) == ["filler 0"]
    server.restart(keep_data=True)
    assert shelf.find(vectors[1]) == ["filler 1"]


def test_members_that_lost_their_rows_are_cleared_by_later_writes(shelf, redis_client, rng):
    shelf.fill(scattered(rng, 20))
    redis_client.delete(shelf.namespace.prefix + "book")
    shelf.fill(scattered(rng, 10), "new")
    assert redis_client.zcard(shelf.partition.key) == 10


def test_small_partitions_cost_a_process_nothing(shelf, redis_url, rng):
    for at, vector in enumerate(scattered(rng, 50)):
        shelf.partition = shelf.partition._replace(scope=f"chat {at}")
        shelf.add("only", vector)
        assert shelf.find(vector) == ["only"]
    assert local_indexes.footprint == 0


def test_local_indexes_are_bounded_together(shelf, redis_url, rng, monkeypatch):
    monkeypatch.setattr(local_indexes, "max_bytes", 15_000)
    shelves, vectors = [Shelf(redis_url, f"tenant {at}") for at in range(8)], scattered(rng, 40)
    for at, each in enumerate(shelves):
        each.fill(vectors, f"of {at}")
    for at, each in [*enumerate(shelves)] * 2:
        assert each.find(vectors[3]) == [f"of {at} 3"]
        assert 0 < local_indexes.footprint <= 15_000


def test_an_oversized_partition_is_copied_from_its_newest_but_invalidated_whole(
    shelf, rng, monkeypatch
):
    monkeypatch.setattr(local_indexes, "max_bytes", 7400)  # a hundred rows
    monkeypatch.setattr(index, "_PAGE", 20)
    vectors = scattered(rng, 300)
    shelf.fill(vectors)
    assert [shelf.find(vectors[299]), shelf.find(vectors[0])] == [["filler 299"], []]
    assert shelf.copied <= 100
    assert shelf.find(vectors[0], ignore_breaker=True) == ["filler 0"]


def test_a_cold_process_that_runs_out_of_time_goes_on_next_time(shelf, rng, monkeypatch):
    vectors = scattered(rng, 300)
    shelf.fill(vectors)
    monkeypatch.setattr(index, "_PATIENCE", 0)
    assert shelf.find(vectors[-1]) == []
    assert 0 < shelf.copied < 300
    monkeypatch.undo()
    assert shelf.find(vectors[-1]) == ["filler 299"]


def test_threads_share_one_local_index(shelf, rng):
    vectors = scattered(rng, 400)

    def store_and_find(at):
        shelf.add(f"text {at}", vectors[at])
        return shelf.find(vectors[at])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(store_and_find, range(400))) == [[f"text {at}"] for at in range(400)]
    assert shelf.copied == 400


def test_a_child_searches_though_its_parent_was_searching_at_the_fork(shelf, rng):
    vectors = scattered(rng, 40)
    shelf.fill(vectors)
    with local_indexes.hold((shelf.store.server, shelf.partition)):
        if not (child := os.fork()):
            threading.Timer(20, os._exit, [2]).start()
            try:
                os._exit(shelf.find(vectors[0]) != ["filler 0"])
            finally:
                os._exit(3)
    assert os.waitpid(child, 0)[1] == 0


def test_a_number_is_found_in_a_crowd_of_equal_vectors(shelf, rng):
    [vector] = scattered(rng, 1)
    shelf.fill([vector] * 5000, "order")
    assert "order 17" in shelf.find(vector, "Please, order 17")


@pytest.mark.parametrize(
    "texts",
    [
        [f"What is the status of order {number}?" for number in range(70_000, 71_000)],
        [
            f"Show the invoices of {a}{b}{c}son."
            for a in "BDFGHKLMNP"
            for b in "aeiou"
            for c in "bdfgklmnprstvz"
        ],
    ],
    ids=["numbers", "names"],
)
def test_a_polite_rewording_is_found_among_real_templated_prompts(shelf, texts):
    embedder = local_embedder()
    embedder.prepare()
    for text in texts:
        shelf.add(text, embedder.embed(text))
    asked = {text: f"Hi, {text} Thanks!" for text in texts[::10]}
    found = [text in shelf.find(embedder.embed(query), query) for text, query in asked.items()]
    assert np.mean(found) >= 0.99
