import re

import pytest

from cache_middleware import local_embedder
from tests.support.pages import python_blocks, run_blocks
from worker.local.binaries import PROJECT_ROOT
from worker.provider import StandInProvider

PAGES = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]

QUEUED_EXAMPLE = """
from celery import Celery
app = Celery("example", broker="redis://localhost/0", backend="redis://localhost/1")

@app.task
def double(n): return 2 * n

result = double.delay(2)
assert result.get(timeout=60) == 5, "the worker answered"
"""


@pytest.fixture
def provider_env():
    """Point every SDK's default endpoint at the stand-in."""
    with StandInProvider() as provider:
        yield {
            "ANTHROPIC_BASE_URL": provider.url,
            "ANTHROPIC_API_KEY": "none",
            "OPENAI_BASE_URL": provider.openai_url,
            "OPENAI_API_KEY": "none",
            "AWS_ENDPOINT_URL": provider.url,
            "AWS_ACCESS_KEY_ID": "none",
            "AWS_SECRET_ACCESS_KEY": "none",
            "AWS_DEFAULT_REGION": "us-east-1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, start_redis, tmp_path, provider_env):
    local_embedder().prepare()  # A task never waits for the download.
    run_blocks(python_blocks(page), start_redis(), tmp_path, env=provider_env)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_wrong_example_fails(start_redis, tmp_path):
    with pytest.raises(AssertionError, match="AssertionError: the worker answered"):
        run_blocks([QUEUED_EXAMPLE], start_redis(), tmp_path)
