import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from cache_middleware import Embedder, local_embedder, openai_embedder
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.embedding.embedder import EmbeddingError, as_embedder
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
            self.send_response(200 if body["model"] == "small" else 404)
            self.end_headers()
            self.wfile.write(b'{"data": [{"index": 0, "embedding": [0, 2]}]}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_openai_compatible_endpoint_embeds(endpoint):
    assert list(openai_embedder("small", base_url=endpoint.url, api_key="k").embed("hi")) == [0, 1]
    assert endpoint.seen == [("/v1/embeddings", "Bearer k", {"input": ["hi"], "model": "small"})]


def test_the_environments_key_stays_away_from_another_endpoint(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    with pytest.raises(EmbeddingError, match="HTTP 404"):
        openai_embedder("unknown", base_url=endpoint.url).embed("hi")
    assert endpoint.seen[0][1] is None
