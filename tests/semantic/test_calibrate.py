import json

import pytest
from celery.bin.celery import celery
from click.testing import CliRunner

from cache_middleware.semantic.labelled_pairs import PairsError, read_pairs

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
        (b"a,b,same\nx,y,z,1\n", "Line 2 has more cells"),
        (b'[{"a": "x", "b": "y", "same": true}]', "JSON array"),
        (b'{"a": "x", "b": "y", "same": true}\n{"a"', "Line 2 is not a JSON object"),
    ],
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


def test_too_many_wrong_hits_exit_1_and_a_bad_file_exits_2(file):
    file.write_text(CLEAN.replace("true", "false"), encoding="utf-8")
    result = run(file, "--max-wrong", 10)
    assert result.exit_code == 1
    assert "line 2, cosine" in result.stdout
    file.write_text("nothing")
    assert run(file).exit_code == 2
