"""With real workers, and a cache server of its own whose every key is searched."""

import pytest

from cache_middleware import Cache, tenant, user
from cache_middleware.admin.commands.checkups import examine
from cache_middleware.semantic.records import read_records
from tests.encryption.keys import NEW, OLD, keys_holding
from tests.support.deployment import Deployment
from tests.support.followers import await_followers
from worker.local import wait_until

pytestmark = pytest.mark.deployment("tests.apps.encrypted", cache_server=True)

QUESTION = "How do I treat my zebraquestion at home for 3 days?"
REWORDING = "Hello, how do I treat my zebraquestion at home for 3 days?"
NEAR_MISS = "How do I treat my zebraquestion at home for 4 days?"
WORDS = ("zebrafever", "zebraerror", "zebraquestion", "zebraanswer", "zebrashadow")


def use_everything(deployment):
    tasks, cache = deployment.tasks, deployment.tasks.cache

    def outcome(result):
        result.get(timeout=60, propagate=False)
        return cache.outcome(result)

    leader = tasks.diagnose.delay("zebraname")
    wait_until(lambda: deployment.runs("diagnose"), 60)
    follower = tasks.diagnose.delay("zebraname")
    await_followers(cache.store, 1)
    deployment.release()
    assert (outcome(leader), outcome(follower), follower.get()) == ("miss", "shared", "zebrafever")
    for padding in (1, 100_000):  # a large value takes another way to the server
        results = [outcome(tasks.diagnose.delay("zebraname", padding)) for _ in range(3)]
        assert results == ["miss", "hit", "hit"]

    assert outcome(tasks.fail.delay()) == "miss"
    with pytest.raises(KeyError, match="zebraerror"):
        tasks.fail()
    assert len(deployment.runs("fail")) == 1

    texts = QUESTION, REWORDING, NEAR_MISS
    assert [outcome(tasks.ask.delay(text)) for text in texts] == ["miss", "semantic_hit", "miss"]
    for text in texts[:2]:
        outcome(tasks.ask_in_shadow.delay(text))
    records = read_records(cache.store, cache.store.namespaces())
    assert {(record.kind, record.text, record.stored_text) for record in records} == {
        ("hit", REWORDING, QUESTION),
        ("refusal", NEAR_MISS, QUESTION),
        ("shadow", REWORDING, QUESTION),
    }


@pytest.mark.deployment(settings={"task_cache_encryption_keys": [OLD]})
def test_the_server_holds_no_plain_text(deployment):
    with tenant("acme"):
        use_everything(deployment)
        with user("zebrauser"):
            deployment.tasks.ask(QUESTION), deployment.tasks.ask(REWORDING)
    with deployment.cache_server.client() as client:
        assert keys_holding(client, "zebra") == []
        assert keys_holding(client, OLD[:20]) == []


def test_without_keys_the_same_search_finds_every_word(deployment):
    with tenant("acme"):
        use_everything(deployment)
    with deployment.cache_server.client() as client:
        assert [word for word in WORDS if not keys_holding(client, word)] == []


def test_a_worker_without_the_key_in_use_does_not_start_and_doctor_says_so():
    settings = {"task_cache_encryption_keys": [OLD]}
    with Deployment("tests.apps.encrypted", workers=0, settings=settings) as deployment:
        deployment.tasks.cache.store.fleet.check_key()
        complaints = {
            deployment.add_worker(settings={"task_cache_encryption_keys": keys}, wait=False): text
            for keys, text in (
                ([NEW], "not among this process's"),
                (None, "not among this process's"),
                ([NEW[1:]], "task_cache_encryption_keys[0] must be 32 random bytes"),
            )
        }
        for worker, complaint in complaints.items():
            assert worker.wait() != 0
            assert complaint in worker.log()
            assert NEW[1:20] not in worker.log()

        def diagnosis():
            findings = examine(deployment.tasks.cache, timeout=0.1)
            return next(each.status for each in findings if each.check == "encryption")

        assert diagnosis() == "ok"
        Cache(
            deployment.settings["result_backend"], prefix="tests:cache", encryption_keys=[NEW, OLD]
        )
        wait_until(lambda: diagnosis() == "problem", 20)
