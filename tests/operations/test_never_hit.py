import pytest

from cache_middleware import tenant
from tests.operations.traffic import APP

pytestmark = pytest.mark.deployment(APP, shared=True)


def test_the_tab_and_the_command_name_what_keeps_changing(tasks, flower, command):
    with tenant("acme"):
        for number in range(20):
            tasks.read.apply_async(["a"], headers={"<b>nonce": number}).get(60)
    [row] = flower.overview()["never_hit"]
    assert (row["task"], row["misses"], row["parts"]) == ("read", 20, ["header <b>nonce"])
    page = flower.get("/cache").text
    assert 'data-key="never hit: read"' in page
    assert "<code>header &lt;b&gt;nonce</code> keeps changing" in page
    assert "task_cache_ignore_headers" in command("stats")

    with tenant("globex"):
        assert tasks.read("a") == tasks.read("a")
    tasks.cache.stats()  # sends this process's count of hits
    assert flower.overview()["never_hit"] == []
    assert flower.overview(tenant="acme")["never_hit"] == [row]
