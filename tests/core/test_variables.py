"""Which variables that code names are left out of its version."""

import pytest

RANDOM = "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74"


@pytest.mark.parametrize(
    ("name", "value", "others", "counts"),
    [
        ("USER", "ann", {}, True),
        ("PORT", "543", {}, True),
        ("PORT", "543", {"DYNO": "worker.1"}, False),
        ("SPREADSHEET_KEY", RANDOM, {}, True),
        ("EOS_TOKEN", "</s>", {}, True),
        ("STRIPE_KEY", f"sk_test_{RANDOM}", {}, False),
        ("AZURE_OPENAI_KEY", RANDOM, {}, False),
        ("GITHUB_TOKEN", RANDOM, {}, False),
        ("HOME", "/home/ann", {}, False),
    ],
)
def test_one_counts_unless_it_is_a_secret_or_the_hosts(releases, name, value, others, counts):
    project = {"proj/tasks.py": f"import os\ndef ask():\n    return os.environ['{name}']"}
    old, new = (releases.version(project, env=others | {name: value + end}) for end in "12")
    assert (old != new) == counts
