"""Which files are in a version, and how much of each."""

import pytest

from cache_middleware.keys import files


def test_past_the_limit_a_file_counts_by_its_start_and_its_size(releases):
    start = b"a" * files.MAX_FILE_BYTES
    contents = [start + b"x", start + b"y", start + b"xx", b"b" + start]
    project = {"proj/tasks.py": "def ask(): ..."}
    found = [releases.version(project | {"proj/big.txt": each}).digest for each in contents]
    assert [found.index(each) for each in found] == [0, 0, 2, 3]


def test_a_prompt_saved_as_utf16_is_text(releases):
    project = {"proj/tasks.py": "def ask(): ..."}
    old, new = (releases.version(project | {"proj/p.txt": w.encode("utf-16")}) for w in "ab")
    assert old != new


OPENS = "import glob, os\nfrom pathlib import Path\nROOT = Path(__file__).parent.parent\n"


def version(releases, expression, contents, setup=OPENS):
    source = f"{setup}def ask(style):\n    return {expression}"
    return releases.version({"proj/__init__.py": "", "proj/tasks.py": source} | contents).digest


@pytest.mark.parametrize(
    ("expression", "name", "other"),
    [
        ("open(f'{style}_prompt.txt')", "a_prompt.txt", "a.txt"),
        ("open(f'prompt_{style}')", "prompt_a", "a_prompt"),
        ("open(style + '.txt')", "a.txt", "a.txt.gz"),
        ("open('prompt{}.txt'.format(style))", "prompt1.txt", "a.txt"),
        ("open('prompt{n:02}.txt'.format(n=style))", "prompt01.txt", "a.txt"),
        ("open('prompt%s.txt' % style)", "prompt1.txt", "a.txt"),
        ("glob.glob('v?.y[a]ml')", "v1.yaml", "a.yaml"),
        ("glob.glob(f'{ROOT}/*.md')", "a.md", "docs/a.md"),
        ("open(f'{style}.npy', 'rb')", "a.npy", "a.png"),
    ],
)
def test_part_of_a_name_stands_for_the_files_that_fit_it(releases, expression, name, other):
    contents = [{name: b"\0a"}, {name: b"\0a", other: ""}, {name: b"\0b"}, {}]
    found = [version(releases, expression, each) for each in contents]
    assert [found.index(each) for each in found] == [0, 0, 2, 3]


def test_a_pattern_may_be_absolute(releases, tmp_path):
    found = []
    for name, text in [("a.md", "old"), ("a.txt", ""), ("a.md", "new")]:
        (tmp_path / name).write_text(text)
        found.append(version(releases, f"glob.glob('{tmp_path}/*.md')", {}))
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("glob.glob('app_*')", ["app_a.py", "app_a.log", "app_a.sqlite3", "app_a.db", "app_a/b"]),
        ("glob.glob('*.md')", [".a.md"]),
        ("['*', '*.*', '%s_%s', '{}', '.', '_']", ["a_b.txt"]),
    ],
)
def test_a_pattern_leaves_out_what_is_no_data(releases, expression, names):
    contents = dict.fromkeys(names, "")
    assert version(releases, expression, contents) == version(releases, expression, {})


@pytest.mark.parametrize(
    ("expression", "counts"), [("{'.md': 'text'}", False), ("(style / '.md').read_text()", True)]
)
def test_a_suffix_counts_only_in_a_module_that_opens_files(releases, expression, counts):
    old, new = (version(releases, expression, {"a.md": text}, setup="") for text in "ab")
    assert (old != new) == counts


@pytest.mark.parametrize("limit", ["MAX_FOLDER_FILES", "MAX_FOLDER_BYTES"])
def test_the_matches_of_a_pattern_have_the_limits_of_a_folder(releases, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    contents = [{"a.md": first, "b.md": second} for first, second in ("xx", "xy", "yx")]
    found = [version(releases, "glob.glob('*.md')", each) for each in contents]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(("use", "counts"), [("read()", True), ("write('')", False)])
def test_in_a_variables_folder_elsewhere_a_file_that_is_read_counts(
    releases, tmp_path, use, counts
):
    (folder := tmp_path / "mounted").mkdir()
    source = f"import os\ndef ask(): open(os.path.join(os.environ['PROMPTS'], 'system')).{use}"
    found = []
    for name, text in [("system", "old"), ("other", ""), ("system", "new")]:
        (folder / name).write_text(text)
        found.append(releases.version({"proj/tasks.py": source}, env={"PROMPTS": str(folder)}))
    assert (found[0] == found[1], found[1] != found[2]) == (True, counts)


@pytest.mark.parametrize(
    ("setup", "expression", "counts"),
    [
        ("", "open('out/a.txt', 'a').write('')", False),
        ("", "Path('out', 'a.txt').write_text('')", False),
        ("", "open(f'out/{style}.txt', mode='wb').write(b'')", False),
        ("OUT = Path('out/a.txt')\n", "OUT.open('w').write('')", False),
        ("OUT = Path('out/a.txt')\n", "OUT.open('w').write(OUT.name)", True),
        ("OUT = ROOT / 'out'\n", "(OUT / f'{style}.txt').touch()", False),
        ("OUT = ROOT / 'out'\n", "(OUT / 'b').write_text((OUT / 'a.txt').read_text())", True),
        ("OUT = ROOT / 'out'\n", "OUT.mkdir(exist_ok=True), next(OUT.iterdir()).read_text()", True),
        ("OUT = Path('out/a.txt')\n", "OUT.read_text() or OUT.write_text('default')", True),
        ("", "open('b', 'w').write(open('out/a.txt').read())", True),
        ("", "os.path.basename(style).endswith('.txt')", False),
    ],
)
def test_a_file_that_the_code_only_writes_does_not_count(releases, setup, expression, counts):
    old, new = (version(releases, expression, {"out/a.txt": text}, OPENS + setup) for text in "ab")
    assert (old != new) == counts
