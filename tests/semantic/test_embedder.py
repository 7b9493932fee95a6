import gettext
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import django
import numpy as np
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from cache_middleware import (
    Embedder,
    SemanticCache,
    local_embedder,
    multilingual_embedder,
    openai_embedder,
)
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.embedding.embedder import (
    EmbeddingError,
    TextTooLongError,
    as_embedder,
)
from cache_middleware.semantic.embedding.model_files import PerProcess


def three_four(texts):
    return [[3, 4] for _ in texts]


def raising(error):
    def function(texts):
        raise error

    return Embedder("broken", function)


def test_a_named_function_gives_unit_vectors():
    embedder = as_embedder(three_four)
    assert embedder.name.endswith("test_embedder.three_four")
    assert embedder.embed("x") == pytest.approx([0.6, 0.8])


def test_a_lambda_has_no_name_to_tell_models_apart():
    with pytest.raises(ConfigurationError, match="Embedder"):
        as_embedder(lambda texts: texts)


@pytest.mark.parametrize(
    "rows", [[[np.nan, 1]], [[np.inf, 1]], [[0, 0]], [[1, 2, 3]], [1, 2], None]
)
def test_an_unusable_vector_is_an_error(rows):
    with pytest.raises(EmbeddingError):
        Embedder("odd", lambda texts: rows, width=2).embed("x")


def test_a_failure_does_not_quote_the_text():
    with pytest.raises(EmbeddingError, match="ValueError") as caught:
        raising(ValueError("my secret")).embed("my secret")
    assert "secret" not in str(caught.value)


def test_a_time_limit_passes_through():
    with pytest.raises(SoftTimeLimitExceeded):
        raising(SoftTimeLimitExceeded()).embed("x")


def test_the_local_model_reads_past_its_window():
    embedder = local_embedder()
    embedder.prepare()
    opening = "The committee met and talked. " * 60
    assert embedder.embed(opening + "cats " * 40) @ embedder.embed(opening + "tax " * 40) < 0.99


@pytest.fixture(params=[local_embedder, multilingual_embedder])
def model(request):
    embedder = request.param()
    embedder.prepare()
    embedder.embed("loads the model")
    return embedder


def test_a_text_that_would_take_long_is_refused_quickly(model):
    began = time.process_time()
    with pytest.raises(TextTooLongError, match="exact repeat"):
        model.embed_request("我们明天去北京看朋友。" * 9000)
    assert time.process_time() - began < 1


def test_such_a_text_still_hits_exactly(make_ask, acme):
    local_embedder().prepare()
    ask, text = make_ask(embedder=None), "我们一起去北京看朋友。" * 9000
    assert [ask(text), ask(text), ask("你好\uff0c" + text)] == [1, 1, 2]


def test_half_an_emoji_is_text_like_any_other(model, redis_url, caplog):
    cache = SemanticCache(redis_url, embedder=model)
    cache.store("Why does my name end in \ud83d here?", "It was cut", tenant="acme")
    assert cache.find("Hi, why does my name end in \ud83d here?", tenant="acme")
    assert not cache.find("Why does my name end in \ud83e here?", tenant="acme")
    assert caplog.text == ""


@pytest.mark.parametrize("language", ["es", "de", "ru", "zh_Hans", "ja", "ar"])
def test_the_multilingual_model_pairs_djangos_messages_with_their_translations(language):
    folder = Path(django.__file__).parent / "conf" / "locale"
    catalog = gettext.translation("django", folder, [language])._catalog
    sentences = [text for text in catalog if isinstance(text, str) and len(text.split()) > 4]
    english = sorted(text for text in sentences if "%" not in text)[:30]
    embedder = multilingual_embedder()
    embedder.prepare()
    originals = np.array([embedder.embed_request(text) for text in english])
    found = [np.argmax(originals @ embedder.embed_request(catalog[text])) for text in english]
    assert np.mean(found == np.arange(30)) >= 0.8


def test_other_weights_under_the_models_name_are_refused(tmp_path):
    for name in "config.json", "tokenizer.json", "model.safetensors":
        (tmp_path / name).write_text("{}")
    with pytest.raises(EmbeddingError, match="damaged"):
        multilingual_embedder(tmp_path).embed("x")


def test_a_folder_without_the_model_says_what_it_lacks(tmp_path):
    with pytest.raises(EmbeddingError, match=r"tokenizer\.json"):
        local_embedder(tmp_path).embed("x")


def test_a_task_does_not_wait_for_a_download_and_a_failed_one_names_the_fix(tmp_path):
    script = """
from cache_middleware import local_embedder
for step in (lambda: local_embedder().embed("x"), local_embedder().prepare):
    try:
        step()
    except Exception as error:
        print(error)
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    embedding, preparing = printed.splitlines()
    assert "still downloading" in embedding
    assert "could not be downloaded" in preparing
    assert "TASK_CACHE_EMBEDDER_FOLDER" in preparing


def test_a_model_is_loaded_once_in_each_process(monkeypatch):
    model = PerProcess(object)
    first = model.get()
    assert model.get() is first
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert model.get() is not first


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.seen.append((self.path, self.headers["Authorization"], body))
            server.azure_key = self.headers["api-key"]
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Retry-After", server.retry_after)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b'{"data": [{"index": 0, "embedding": [0, 2]}]}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        server.statuses, server.retry_after = [], "0"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_openai_compatible_endpoint_embeds(endpoint):
    assert list(openai_embedder("small", base_url=endpoint.url, api_key="k").embed("hi")) == [0, 1]
    assert endpoint.seen == [("/v1/embeddings", "Bearer k", {"input": ["hi"], "model": "small"})]


def test_the_environments_key_stays_away_from_another_endpoint(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    endpoint.statuses = [404]
    with pytest.raises(EmbeddingError, match="HTTP 404"):
        openai_embedder("unknown", base_url=endpoint.url).embed("hi")
    assert endpoint.seen[0][1] is None


@pytest.mark.parametrize("ending", ["", "/", "/embeddings"])
def test_an_azure_url_keeps_its_query_last(endpoint, ending):
    url = f"{endpoint.url}/deployments/small{ending}?api-version=2024-10-21"
    openai_embedder("small", base_url=url, api_key="k").embed("hi")
    assert endpoint.seen[0][0] == "/v1/deployments/small/embeddings?api-version=2024-10-21"
    assert endpoint.azure_key == "k"


def test_a_busy_endpoint_is_asked_again_without_a_long_wait(endpoint):
    endpoint.statuses, endpoint.retry_after = [429], "3600"
    assert list(openai_embedder("small", base_url=endpoint.url).embed("hi")) == [0, 1]


@pytest.mark.parametrize(("status", "requests"), [(429, 3), (401, 1), (307, 1)])
def test_retries_end_and_no_redirect_is_followed(endpoint, status, requests):
    endpoint.statuses = [status] * 9
    with pytest.raises(EmbeddingError, match=f"HTTP {status}"):
        openai_embedder("small", base_url=endpoint.url).embed("hi")
    assert len(endpoint.seen) == requests
