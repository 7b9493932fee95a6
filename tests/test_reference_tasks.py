import os
import time

import pytest
from celery import Celery

from cache_middleware import TaskCache, tenant
from tasks import files
from tasks.files import read_file, search_code
from tasks.writing import write_file


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "root"
    (root / "src").mkdir(parents=True)
    (root / "src" / "a.py").write_text("import os\n\ndef one():\n    return 1\n")
    (tmp_path / "outside.txt").write_text("def secret\n")
    monkeypatch.setenv("TOOLS_ROOT", str(root))
    return root


@pytest.fixture
def cache(root, redis_url):
    with Celery("reference", broker=redis_url) as app, tenant("acme"):
        yield TaskCache(app)


def lines(pattern, **options):
    return [(m["path"], m["line"], m["text"]) for m in search_code(pattern, **options)]


def rewrite_unseen(file, text):
    """Change a file and keep its size, inode and mtime."""
    before = file.stat()
    file.write_text(text)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_unchanged_files_are_read_and_searched_once(cache):
    assert (
        read_file("src/a.py") == read_file("src/a.py") == "import os\n\ndef one():\n    return 1\n"
    )
    assert lines("def") == lines("def") == [("src/a.py", 3, "def one():")]
    assert (cache.stats("acme").misses, cache.stats("acme").hits) == (2, 2)


def test_a_change_at_equal_size_and_mtime_is_seen(cache, root):
    file = root / "value.txt"
    file.write_text("value 0")
    for digit in "1010":
        rewrite_unseen(file, f"value {digit}")
        assert read_file("value.txt") == f"value {digit}"
        assert lines("value") == [("value.txt", 1, f"value {digit}")]


def test_a_file_has_no_version_while_a_write_could_keep_its_timestamps(root, monkeypatch):
    file = root / "src" / "a.py"
    assert files.file_version("src/a.py") == files.file_version("src/a.py")
    same_tick = file.stat().st_ctime_ns + 1_000_000
    monkeypatch.setattr(time, "time_ns", lambda: same_tick)
    assert files.file_version("src/a.py") != files.file_version("src/a.py")
    assert files.tree_version() != files.tree_version()


def test_whole_second_timestamps_settle_after_two_seconds():
    assert not files.has_settled(100 * 10**9, now_ns=101_900_000_000)
    assert files.has_settled(100 * 10**9, now_ns=102_100_000_000)


def test_added_renamed_and_deleted_files_are_seen(cache, root):
    assert lines("two") == []
    (root / "src" / "b.py").write_text("two")
    assert lines("two") == [("src/b.py", 1, "two")]
    (root / "src").rename(root / "lib")
    assert lines("two") == [("lib/b.py", 1, "two")]
    assert read_file("lib/b.py") == "two"
    (root / "lib" / "b.py").unlink()
    assert lines("two") == []
    with pytest.raises(FileNotFoundError):
        read_file("lib/b.py")


def test_a_link_is_followed_only_while_it_stays_inside_the_root(cache, root):
    link = root / "link"
    link.symlink_to("src/a.py")
    assert read_file("link").startswith("import os")
    link.unlink()
    link.symlink_to("../outside.txt")
    with pytest.raises(PermissionError, match="outside"):
        read_file("link")


@pytest.mark.parametrize("path", ["../outside.txt", "{outside}", "up/outside.txt", "../root2/x"])
def test_nothing_outside_the_root_is_read_or_searched(cache, root, path):
    (root / "up").symlink_to(root.parent)
    (root / "link.txt").symlink_to(root.parent / "outside.txt")
    path = path.format(outside=root.parent / "outside.txt")
    with pytest.raises(PermissionError, match="outside"):
        read_file(path)
    with pytest.raises(PermissionError, match="outside"):
        search_code("secret", path=path)
    assert lines("secret") == []


def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(root):
    checked = files.confine(root, "later/outside.txt")
    (root / "later").symlink_to(root.parent)
    with pytest.raises(OSError, match="symbolic links"):
        files.read_confined(root, checked)


@pytest.mark.parametrize("path", [".env", "src/.env.local", ".git/config"])
def test_files_that_hold_secrets_are_refused(cache, root, path):
    (root / path).parent.mkdir(exist_ok=True)
    (root / path).write_text("TOKEN=1")
    with pytest.raises(PermissionError, match="secrets"):
        read_file(path)
    assert lines("TOKEN") == []


def test_what_is_not_a_text_file_is_refused_by_name_and_left_out_of_searches(cache, root):
    os.mkfifo(root / "pipe")
    (root / "wide.txt").write_text("x", encoding="utf-16")
    (root / "huge.txt").write_text("x" * (files.MAX_FILE_BYTES + 1))
    causes = {"pipe": "regular", "src": "regular", "wide.txt": "UTF-8", "huge.txt": "limit"}
    for path, cause in causes.items():
        with pytest.raises(ValueError, match=f"{path} .*{cause}"):
            read_file(path)
    assert lines("x") == []


def test_a_file_saved_on_windows_reads_like_a_clean_one(cache, root):
    (root / "notes.txt").write_bytes("café\r\nend\r\n".encode("utf-8-sig"))
    assert read_file("notes.txt") == "café\nend\n"
    assert lines("^(caf.|end)$") == [("notes.txt", 1, "café"), ("notes.txt", 2, "end")]


def test_a_search_goes_line_by_line_up_to_its_limit(cache):
    assert [line for _, line, _ in lines("")] == [1, 2, 3, 4]
    assert [line for _, line, _ in lines("o", limit=2)] == [1, 3]
    assert lines("^$") == [("src/a.py", 2, "")]
    assert lines(r"os\s+def") == []
    assert lines("(?i)RETURN", path="src/a.py") == [("src/a.py", 4, "    return 1")]


def test_a_pattern_that_would_backtrack_for_years_finishes(cache, root):
    (root / "long.txt").write_text("a" * 100_000 + "!")
    assert lines("^(a+)+$") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["(private"], r"RE2 regular expression: missing \)\.$"),
        (["a" * 2001], "longer than 2000"),
        (["a", 0], "limit must be"),
    ],
)
def test_a_bad_search_says_what_is_wrong(cache, arguments, message):
    with pytest.raises(ValueError, match=message):
        search_code(*arguments)


class TestOnAWorker:
    @pytest.fixture
    def deployment_options(self, root):
        return {"app": "tests.apps.reference"}

    def test_queued_calls_hit_until_the_file_changes(self, celery_setup, root):
        def answers():
            read, search = read_file.delay("value.txt"), search_code.delay("value")
            return read.get(timeout=30), search.get(timeout=30)[0]["text"]

        (root / "value.txt").write_text("value 0")
        with tenant("acme"):
            assert answers() == answers() == ("value 0", "value 0")
            rewrite_unseen(root / "value.txt", "value 1")
            assert answers() == ("value 1", "value 1")
        stats = celery_setup.tasks.cache.stats("acme")
        assert (stats.misses, stats.hits) == (4, 2)


@pytest.mark.parametrize("path", ["../outside.txt", "link", ".env", "src/../b.py", "src"])
def test_a_write_stays_on_plain_names_inside_the_root(cache, root, path):
    (root / "link").symlink_to(root.parent / "outside.txt")
    with pytest.raises((OSError, ValueError)):
        write_file(path, "written")
    assert not [each for each in root.parent.rglob("*.*") if "written" in each.read_text()]


def test_a_write_needs_a_temporary_root(cache, root, monkeypatch):
    write_file("src/a.py", "short")
    assert read_file("src/a.py") == "short"
    monkeypatch.delenv("TOOLS_ROOT")
    with pytest.raises(PermissionError, match="temporary"):
        write_file("README.md", "")
