import json

import pytest
from celery.bin.celery import celery
from click.testing import CliRunner

from cache_middleware import CacheError, Embedder
from cache_middleware.semantic.calibrate import replay
from cache_middleware.semantic.embedding.models import TooLongError
from cache_middleware.semantic.labelled_pairs import Exchange, PairsError, read_labelled, read_pairs
from tests.semantic.topics import questions, topic_of

CLEAN = (
    'a,b,same\n"Hi, what is a café?",What is a café?,true\nTrack order 12,Track order 21,false\n'
)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text(CLEAN, encoding="utf-8")
    return path


def run(*arguments):
    return CliRunner().invoke(celery, ["cache", "calibrate", *map(str, arguments)])


def test_a_spreadsheets_file_reads_like_a_clean_one(file):
    clean = [pair[:3] for pair in read_pairs(file)]
    file.write_bytes(
        "\ufeffMy pairs;;\r\n\r\nSame; A ;B;\r\nYES;Hi, what is a café?;What is a café?;\r\n"
        ";;;\r\n0;Track order 12;Track order 21;\r\n".encode()
    )
    assert [pair[:3] for pair in read_pairs(file)] == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (b"x,y\n1,2\n", "columns a, b and same"),
        (b"a,b,same\n", "no pairs"),
        (b"a,b,same\nx,y,maybe\n", "Line 2: same is 'maybe'"),
        (b"text,answer\nx,y\nz\n", "Line 3 needs both a text and an answer"),
        (b"text,answer\n" + b"x,y\n" * 50_001, "over 50,000 requests"),
        (b"a,b,same\nx,y,z,1\n", "Line 2 has more cells"),
        (b'[{"a": "x", "b": "y", "same": true}]', "JSON array"),
        (b'{"a": "x", "b": "y", "same": true}\n{"a"', "Line 2 is not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_names_the_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(PairsError, match=message):
        read_pairs(file)


def test_the_command_counts_hits_by_threshold_and_plots_them(file, tmp_path):
    result = run(file, "--json", "--plot", tmp_path / "plot.png", "--max-wrong", 0)
    assert result.exit_code == 0, result.output
    scores = {score["threshold"]: score for score in json.loads(result.stdout)["scores"]}
    assert (scores[0.95]["right_hits"], scores[0.95]["wrong_hits"]) == (1, 0)
    assert scores[1]["right_hits"] == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_spreadsheets_requests_read_like_json_lines(file):
    file.write_text('{"text": "Où est mon colis, svp", "answer": "shipping"}', encoding="utf-8")
    clean = read_labelled(file)
    file.write_bytes(
        "\ufeffMay;;\r\nAnswer; Text ;id\r\n;;\r\nshipping;Où est mon colis, svp;1\r\n".encode()
    )
    assert read_labelled(file) == clean == ([], [("Où est mon colis, svp", '"shipping"')])


def test_the_command_replays_requests_at_several_budgets_beside_cosine(file, tmp_path):
    file.write_text("text,answer\n" + "".join(f"{q},{topic_of(q)}\n" for q in questions(500)))
    options = "--embedder", "tests.semantic.words:WORDS", "--plot", tmp_path / "plot.svg"
    result = run(file, *options, "--json", "--max-error", 0.05)
    assert result.exit_code == 0, result.output
    rows = {row["name"]: row for row in json.loads(result.stdout)["results"]}
    assert rows["max_error=0.05"]["learned"] > 250 > 10 > rows["rules alone"]["hits"]
    assert rows["cosine 0.8"]["hits"] > rows["cosine 0.95"]["hits"]
    assert "max_error=0.05" in (tmp_path / "plot.svg").read_text()

    file.write_text("text,answer\nTrack order 12,sent\nTrack order 21,lost\n")
    assert "max_error=0.02 holds back at the end: too few" in run(file, *options).stdout
    assert "such as 0.02 for 2%" in run(file, "--max-error", 2).output
    assert run(file, "--max-wrong", 2).exit_code == 2


def test_a_replay_names_the_request_that_is_too_long_to_embed():
    def embed(texts):
        if len(texts[0]) > 100:
            raise TooLongError
        return [[1.0, 0.0]]

    exchanges = [Exchange("Hello", "greeting"), Exchange("Dear team, " * 20, "letter")]
    with pytest.raises(CacheError, match="Request 2, which begins 'Dear team"):
        replay(exchanges, embedder=Embedder("short", embed))


def test_too_many_wrong_hits_exit_1_and_a_bad_file_exits_2(file):
    file.write_text(CLEAN.replace("true", "false"), encoding="utf-8")
    result = run(file, "--max-wrong", 10)
    assert result.exit_code == 1
    assert "line 2, cosine" in result.stdout
    file.write_text("nothing")
    assert run(file).exit_code == 2
