"""Rebuild the matcher's WordNet lists: python -m tests.benchmarks.wordnet WORDNET_DICT_FOLDER"""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

DATA = Path(__file__).parents[2] / "cache_middleware/semantic/matching/data"
PARTS = "noun", "verb", "adj", "adv"
PLACE_FILES, PERSON_FILE = ("15", "17", "28"), "18"  # locations, natural objects and times


def rows(path):
    return [line.split() for line in path.read_text().splitlines() if not line.startswith(" ")]


def read_opposites(folder):
    opposites = set()
    for part in PARTS:
        synsets = {row[0]: row for row in rows(folder / f"data.{part}")}
        words = {
            offset: [re.sub(r"\(.*", "", word) for word in row[4 : 4 + 2 * int(row[3], 16) : 2]]
            for offset, row in synsets.items()
        }
        for offset, row in synsets.items():
            for at in [at for at, field in enumerate(row[: row.index("|")]) if field == "!"]:
                source, target = bytes.fromhex(row[at + 3])
                pair = words[offset][source - 1], words[row[at + 1]][target - 1]
                opposites.add(tuple(sorted(pair)))
    return opposites


def read_places(folder):
    """The names of places and months that no person shares."""
    names = defaultdict(set)
    for row in rows(folder / "data.noun"):
        for word in row[4 : 4 + 2 * int(row[3], 16) : 2]:
            names[row[1]].update(re.findall("[A-Z][a-z]{4,}", word))
    places = set().union(*(names[file] for file in PLACE_FILES)) - names[PERSON_FILE]
    return sorted(map(str.lower, places))


def write_groups(name, groups):
    plain = [[word for word in group if re.fullmatch("[a-z]{3,}", word)] for group in groups]
    write(name, sorted({" ".join(sorted(group)) for group in plain if len(group) > 1}))


def write(name, lines):
    header = "# From WordNet 3.0, Princeton University: see WORDNET-LICENSE."
    (DATA / name).write_text("\n".join([header, *lines, ""]))


def main(folder):
    write_groups("wordnet_opposites.txt", read_opposites(folder))
    write("wordnet_places.txt", textwrap.wrap(" ".join(read_places(folder)), 100))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
