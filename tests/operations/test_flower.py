import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tornado.web import create_signed_value

from cache_middleware import tenant
from tests.operations.flower import WITH_LOGIN
from tests.operations.traffic import APP, ORDER, ask_around, finish, read_thrice, start_flight
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, shared=True)

ACTIONS = {
    "invalidate": {"tenant": "acme", "task": "read"},
    "purge": {"tenant": "acme"},
    "forget_user": {"tenant": "acme", "user": "ann"},
    "quota": {"tenant": "acme", "max_entries": 0},
    "disable": {"task": "read"},
    "enable": {"task": "read"},
}
OPEN = {"FLOWER_UNAUTHENTICATED_API": "true"}


@pytest.fixture
def untouched(tasks):
    """Some entries of acme, which must still answer after the test."""
    read_thrice(tasks, "acme")
    with tenant("acme"):
        ask_around(tasks)
    yield
    assert read_thrice(tasks, "acme") == [1, 1, 1]


def statuses(flower, prefix="", **options):
    """What the actions answer."""
    return {
        flower.request("POST", f"{prefix}/api/cache/{action}", json=body, **options).status_code
        for action, body in ACTIONS.items()
    }


def test_the_api_reports_everything_that_the_cache_did(deployment, tasks, flower, provider):
    with tenant("acme"):
        ask_around(tasks)
        [tokens] = {tasks.chat("Hello there", provider.openai_url) for _ in range(2)}
    tasks.read("nobody's")
    with tenant("globex"):
        assert [tasks.read.delay("a").get(60) for _ in range(2)] == [1, 1]
    tasks.cache.set_quota("globex", max_entries=4)
    tasks.cache.sweep()
    results = start_flight(deployment, "initech", followers=2)
    view = flower.overview()
    finish(deployment, results)

    total = view["total"]
    assert (total["calls"], total["hit_rate"], total["tokens_saved"]) == (10, 0.3, tokens)
    assert total["money_saved"] > 0
    assert "Money saved, in USD" in flower.get("/cache").text
    assert total["seconds_saved"] > 0
    assert sum(minute["miss"] for minute in view["minutes"]) == total["misses"] == 6
    assert {row["task"]: row["calls"] for row in view["tasks"]}["ask"] == 3
    assert {row["tenant"]: row["quota_used"] for row in view["tenants"]["rows"]}["globex"] == 0.25
    [flight] = view["flights"]
    assert (flight["tenant"], flight["followers"], flight["leader"]) == (
        "initech",
        2,
        results[0].id,
    )
    assert ("globex", "hit", "caller") in [
        (call["tenant"], call["outcome"], call["place"]) for call in view["recent"]
    ]
    shadow, refusal, hit = view["matches"]
    assert [shadow["kind"], refusal["kind"], hit["kind"]] == ["shadow", "refusal", "hit"]
    assert (refusal["text"], refusal["stored_text"]) == (ORDER.format(124), ORDER.format(123))
    assert 0.8 < refusal["similarity"] < 1
    assert refusal["reason"]
    assert (shadow["answer"], shadow["stored_answer"]) == ("<i>answer</i> 2", "<i>answer</i> 1")
    assert [(row["task"], row["reason"]) for row in view["uncached"]] == [("read", "no_tenant")]
    assert (view["sweep"]["tenants"], view["sweep_is_overdue"]) == (0, False)


def test_one_tenant_can_be_viewed_alone(tasks, flower, untouched):
    read_thrice(tasks, "globex", "b")
    view = flower.overview(tenant="globex")
    assert (view["total"]["calls"], view["matches"]) == (3, [])
    assert {call["tenant"] for call in view["recent"]} == {"globex"}
    assert flower.overview(tenant_id=view["tenant"]["tenant_id"])["tenant"] == view["tenant"]


def test_tenants_are_ranked_paged_and_searched(tasks, flower):
    store = tasks.cache.store
    for n in range(1, 26):
        store.counter.count(store.keyspace.of(f"Shop {n}"), "read", "hit", n)
        store.counter.count(store.keyspace.of(f"Shop {n}"), "read", "miss", n * n)

    def shops(**query):
        return [int(row["tenant"][5:]) for row in flower.overview(**query)["tenants"]["rows"]]

    assert shops() == [*range(25, 15, -1)]
    assert shops(page=3) == shops(page=99) == [5, 4, 3, 2, 1]
    assert shops(sort="hit_rate")[:2] == [1, 2]
    assert shops(search=" shop 2") == [25, 24, 23, 22, 21, 20, 2]


@pytest.mark.parametrize("path", ["/cache", "/api/cache"])
@pytest.mark.parametrize("query", [{"sort": "x"}, {"page": "²"}, {"kind": "x"}, {"tenant_id": "}"}])
def test_a_wrong_query_is_refused_in_words(flower, path, query):
    response = flower.get(path, **query)
    assert response.status_code == 400
    assert re.search("must be|hexadecimal", response.text)


def test_a_damaged_key_does_not_break_the_page(deployment, tasks, flower, untouched):
    prefix = tasks.cache.store.keyspace.of("acme").prefix
    with deployment.server.client(1) as client:
        client.set(prefix + "matches:hit", "junk")
        client.set(prefix + "minutes", "junk" * 1000)
        client.lpush(prefix + "recent", b"\xc1junk")
    assert flower.overview()["total"]["hits"] == 2
    assert flower.get("/cache").status_code == 200


def test_actions_do_what_they_say(tasks, flower):
    def answer_after(action, **body):
        before = read_thrice(tasks, "acme")[0]
        assert flower.act(action, **body).raise_for_status().json()["message"]
        return read_thrice(tasks, "acme")[-1] - before

    with tenant("acme"):
        key = tasks.read.explain("a").key
    assert answer_after("invalidate", tenant="acme", key=key) == 1
    assert answer_after("invalidate", tenant="acme", task="read", args=["a"]) == 1
    assert answer_after("invalidate", tenant="acme", task="read", kwargs={"doc": "b"}) == 0
    assert answer_after("invalidate", tenant="acme", tag="doc:a") == 1
    assert answer_after("invalidate", tenant="globex", task="read") == 0
    assert answer_after("invalidate", all_tenants=True, task="read") == 1
    assert answer_after("purge", tenant="acme") == 1
    assert answer_after("disable", task="read") == 3
    assert [row["task"] for row in flower.overview()["tasks"] if row["disabled"]] == ["read"]
    assert answer_after("enable", task="read") < 0


@pytest.mark.parametrize(
    ("action", "body", "message"),
    [
        ("invalidate", b'{"tenant": "acme", "task": "read", "arg": ["b"]}', "'arg' is none of"),
        ("invalidate", b'{"tenant": "acme", "task": "read", "args": null}', "must be an array"),
        ("invalidate", b'{"task": "read"}', "Name a tenant"),
        ("invalidate", b'{"tenant": "acme", "all_tenants": true, "task": "read"}', "not both"),
        ("purge", b"{}", "Name the tenant"),
        ("purge", b'["acme"]', "a JSON object"),
        ("purge", b"\xff", "a JSON object"),
        pytest.param("purge", b"[" * 100_000, "a JSON object", id="deep"),
        pytest.param("purge", b" " * 5_000_000, "larger than 4 MB", id="large"),
        ("disable", b'{"task": "100%s"}', "no cached task"),
        ("disable", b"{}", "Name a task"),
    ],
)
def test_a_wrong_action_is_refused_in_words(flower, untouched, action, body, message):
    headers = {"Content-Type": "application/json"}
    response = flower.request("POST", f"/api/cache/{action}", content=body, headers=headers)
    assert response.status_code == 400
    assert message in response.text


@pytest.mark.parametrize("auth", [None, ("operator", "wrong")])
def test_every_route_but_metrics_needs_the_login(flower, untouched, auth):
    for path in ("/cache", "/api/cache"):
        assert flower.request("GET", path, auth=auth).status_code == 401
    assert statuses(flower, auth=auth) == {401}


def test_without_authentication_prompts_and_actions_are_closed(start_flower, untouched):
    flower = start_flower()
    assert flower.get("/api/cache").status_code == flower.get("/api/workers").status_code == 401
    assert statuses(flower) == {401}
    for query in ({}, {"tenant": "acme"}, {"text": "order"}):
        page = flower.get("/cache", **query).raise_for_status().text
        assert "--basic-auth" in page
        assert "of 8 calls" in page
        assert re.findall("parcel|answer&lt;|data-action=", page) == []


def test_other_sites_can_neither_act_nor_read(flower, start_flower, untouched):
    for each in (flower, start_flower(env=OPEN)):
        assert statuses(each, headers={"Sec-Fetch-Site": "cross-site"}) == {403}
        assert statuses(each, headers={"Sec-Fetch-Site": "same-site"}) == {403}
        assert statuses(each, headers={"Origin": "http://other.example"}) == {403}
        assert statuses(each, headers={"Origin": "null"}) == {403}
        assert statuses(each, headers={"Content-Type": "text/plain"}) == {415}
        assert each.get("/api/cache/purge", tenant="acme").status_code == 405
        for method, path in (
            ("GET", "/cache"),
            ("GET", "/api/cache"),
            ("OPTIONS", "/api/cache/purge"),
        ):
            response = each.request(method, path).raise_for_status()
            assert "Access-Control-Allow-Origin" not in response.headers


def test_read_only_mode_shows_all_and_changes_nothing(start_flower, untouched):
    flower = start_flower(WITH_LOGIN, "--read-only")
    page = flower.get("/cache").text
    assert "parcel" in page
    assert "data-action=" not in page
    assert statuses(flower) == {403}


def test_a_cookie_session_needs_flowers_xsrf_token(start_flower, untouched):
    flower = start_flower("--auth=.*@example.com", "--cookie-secret=secret")
    for path in ("/cache", "/api/cache"):
        assert flower.get(path).headers["Location"].startswith("/login")
    assert statuses(flower, headers={"Authorization": "Bearer anything"}) == {403}

    session = f"user={create_signed_value('secret', 'user', 'ann@example.com').decode()}"
    token = flower.request("GET", "/cache", headers={"Cookie": session}).cookies["_xsrf"]
    headers = {"Cookie": f"{session}; _xsrf={token}"}
    assert statuses(flower, headers=headers) == {403}
    headers["X-XSRFToken"] = token
    assert flower.request(
        "POST", "/api/cache/enable", json={"task": "read"}, headers=headers
    ).json()


def test_a_config_file_installs_the_tab_under_a_prefix(start_flower, untouched, tmp_path):
    config = tmp_path / "flowerconfig.py"
    config.write_text("import cache_middleware.flower\ncache_middleware.flower.install()\n")
    flower = start_flower(WITH_LOGIN, f"--conf={config}", "--url-prefix=ops", command=["flower"])
    assert 'href="/ops/cache"' in flower.get("/ops/workers").text
    page = flower.get("/ops/cache").raise_for_status().text
    addresses = re.findall(r' (?:href|src|action|data-api)="([^"#][^"]*)"', page)
    elsewhere = {address for address in addresses if not address.startswith("/ops/")}
    assert elsewhere == {"https://flower.readthedocs.io/", "https://github.com/mher/flower"}
    assert flower.get("/ops/api/cache").json()["total"]["hits"] == 2
    assert "celery_cache_up 1" in flower.get("/ops/metrics").text
    assert flower.get("/cache").status_code == flower.get("/api/cache").status_code == 404


@pytest.mark.deployment(workers=0, cache_server=True, shared=False)
def test_a_frozen_cache_server_holds_up_no_other_page(deployment, tasks, start_flower):
    # The timeout outlasts the test, so a request that is answered did not wait for Redis.
    patient = '{"task_cache_redis_options": {"socket_timeout": 300}, '
    settings = deployment.env["TEST_APP_SETTINGS"].replace("{", patient, 1)
    flower = start_flower(WITH_LOGIN, env={"TEST_APP_SETTINGS": settings})
    read_thrice(tasks, "acme")
    flower.overview()
    deployment.cache_server.freeze()
    with ThreadPoolExecutor(12) as pool:
        try:
            held = [pool.submit(flower.get, path) for path in ["/cache", "/api/cache"] * 5]
            held.append(pool.submit(flower.act, "invalidate", tenant="acme", tag="x"))
            deadline = time.monotonic() + 1
            while time.monotonic() < deadline:
                assert flower.get("/workers").status_code == 200
            assert not any(request.done() for request in held)
        finally:
            deployment.cache_server.thaw()
        assert {request.result().status_code for request in held} == {200}


@pytest.mark.deployment(workers=0, cache_server=True, shared=False)
def test_an_outage_is_shown_until_it_is_over(deployment, start_flower):
    flower = start_flower(WITH_LOGIN)
    deployment.cache_server.kill()
    page = flower.get("/cache")
    assert (page.status_code, "celery cache doctor" in page.text) == (503, True)
    assert statuses(flower) == {flower.get("/api/cache").status_code} == {503}
    assert flower.get("/api/cache", text="refund").status_code == 503
    assert flower.metrics()["up",] == 0
    deployment.cache_server.start()
    wait_until(lambda: flower.get("/cache").status_code == 200)
    assert re.findall("Traceback|refund", flower.log()) == []


@pytest.mark.deployment("tests.apps.plain", workers=0, shared=False)
def test_an_app_without_the_cache_keeps_a_working_flower(start_flower):
    flower = start_flower()
    assert "add TaskCache(app)" in flower.get("/cache").text
    assert flower.metrics() == {("up",): 0}
