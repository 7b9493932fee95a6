"""Text into tokens: plain words in lower case, names as typed, and literals that no rule sees."""

import re
import unicodedata

from cache_middleware.semantic.matching.lexicon import (
    FORMS,
    FUNCTION_WORDS,
    GRAMMAR,
    UNITS,
    WORDS,
    cue,
)
from cache_middleware.semantic.matching.quantities import FORMULA, spelled_out

LITERAL = "§"
BOUNDARIES = frozenset(".,")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\uff1f\uff01\uff0c\u00a0", "''\"\"?!, ")
_PIECE = re.compile(r".{1,1000}", re.DOTALL)
_QUOTED = r"""`+[^`]*`+[.,?!]*|(?<!\S)(?:"[^"]*"|'[^']*'(?!\w))[.,?!]*"""
_CHUNK = re.compile(rf"{_QUOTED}|(?:{FORMULA})\S*|[a-z]{{3,}}+[,?](?=[a-zA-Z]{{3}})|\S+|\n")
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")
_CAMEL_CASE = re.compile(r"[a-z]{2,}[A-Z][a-z]")
_INITIALS = re.compile(r"[A-Z](?:\.[A-Z])+|[a-z](?:\.[a-z])+(?=\.)")
_CODE_LINE = re.compile(r"\n[ \t]+\S|```")
_MATERIAL_AHEAD = re.compile(r"""(?: +\w+){0,4}(?::\s|:? +["'`])""")
_QUESTION = re.compile(r" (?:which|what|how|why) [^\n:.]+")
_ONE_QUOTE = re.compile(r' +"[^"]*"[.?]?')
_ASKED_ABOUT = re.compile(r"[?!] (?:do|mean|match|in|method|operator|vs|and|or)\b(?! i\b| you\b)")
_LEAD_INS = {",", "hi", "hey", "hello", "please"}
_OPENERS = FUNCTION_WORDS | WORDS["request"] | WORDS["opener"]
_CUES = WORDS["literal"] | WORDS["naming"] | WORDS["dictating"]
# Before a colon, these make a question the material rather than the request.
_DIRECTS = _CUES.union(*map(WORDS.__getitem__, ["request", "pointer", "language", "label"]))
_NEEDS_A_LOOK = _CUES | UNITS.keys() | FORMS.keys() | {"us"}


def tidy(text: str) -> str:
    """The text with one spelling for each accent and quotation mark."""
    if not text.isascii():
        # In pieces, since a long run of combining marks takes quadratic time.
        text = _PIECE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)
        text = text.translate(_TYPOGRAPHY)
    return text.replace("\r\n", "\n").strip()


def works_on_text(text: str) -> bool:
    """Whether an instruction makes the words that follow it its object, as translating does."""
    lowered = text.lower()
    return any(start in lowered for start in WORDS["instruction"])


def mentions_words(text: str) -> bool:
    """Whether a word of the text may be its subject, as in "what does idk mean"."""
    words = text.lower().replace("?", " ").replace(".", " ").split()
    return not WORDS["mention"].isdisjoint(words) or bool(cue("about a spelling").search(text))


class Tokens:
    """The words of a tidy text. A literal leaves a numbered mark among them."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.literals: list[str] = []
        self.ends_in_literal = False
        self.mentions_words = mentions_words(text)
        self._forms = GRAMMAR if self.mentions_words else FORMS
        self._is_caseless = text.isupper() or (text.istitle() and text.count(" ") > 2)
        self._has_code = "\n" in text and _CODE_LINE.search(text) is not None
        material = cue("material follows").search(text)
        for match in _CHUNK.finditer(text):
            if material and match.start() >= material.end():
                self._add_rest(text[match.start() :].rstrip("?"))
                return
            chunk = match[0]
            if chunk.isalpha() and chunk.islower() and chunk not in _NEEDS_A_LOOK:
                self.words.append(chunk)
                continue
            if chunk in GRAMMAR:
                self.words += GRAMMAR[chunk].split()
                continue
            self._add_chunk(chunk, text[match.end() :])
            if self.ends_in_literal:
                return

    def _add_chunk(self, chunk: str, rest: str) -> None:
        if chunk == "\n":
            return self._end_line(rest)
        core = chunk.rstrip(".,;:?!…")
        if _is_pause(chunk, self._last_word(), rest):
            return self.words.append(",")
        if _keeps_its_mark(chunk, core, rest):
            return self._add_literal(chunk if not core[-1:].isdigit() else core + "!")
        self._add_core(core, chunk, rest)
        ending, lowered = chunk[len(core) :], core.lower()
        if rest and self._opens_literal(lowered, ending, rest):
            self._add_rest(rest.strip() if ending else rest.strip().rstrip(".?"))
        elif ending and not (ending == "." and (lowered in WORDS["dotted"] or "." in core[1:2])):
            self.words.append("," if ending[0] in ",;" else ".")
        return None

    def _add_core(self, core: str, chunk: str, rest: str) -> None:
        previous = self.words[-1] if self.words else "."
        if (initials := _INITIALS.match(chunk)) and initials[0] == core:
            core = core.replace(".", "")
        if core in UNITS and (previous[-1].isdigit() or previous == "degrees"):
            self.words += UNITS[core].split()
        elif core.lower() in self._forms or (_WORD.fullmatch(core) and not _CAMEL_CASE.match(core)):
            self._add_word(core.lower() if self._is_caseless else core, previous)
        elif parts := spelled_out(core, previous, rest):
            for part in parts:
                if part.isalnum():
                    self.words.append(part)
                else:
                    self._add_literal(part)
        elif core[0] == core[-1] in "'\"" and len(core) > 2:
            self._add_literal(f'"{core[1:-1]}"')
        else:
            self._add_literal(core)

    def _add_word(self, word: str, previous: str) -> None:
        lowered, forms = word.lower(), self._forms
        opens_clause = previous == "." or (previous in _LEAD_INS and lowered in _OPENERS)
        if (opens_clause and word[1:] == lowered[1:]) or lowered.partition("'")[0] == "i":
            word = lowered
        if word == "one" and previous in WORDS["before_pronoun"]:
            self.words.append(word)
        elif previous in WORDS["writing"] and not forms.get(word, "0").isdigit():
            self.words += GRAMMAR.get(word, word).split()  # "may I write cant in an essay"
        elif word == "us" and previous == "the":
            self.words.append("US")
        elif word in forms or (lowered in forms and not word.isalpha()):
            self.words += (forms.get(word) or forms[lowered]).split()
        elif word.endswith("'s"):
            self.words += [word[:-2], "'s"]
        else:
            parts = word.split("-")
            whole = " ".join(forms.get(part, part) if len(part) > 2 else part for part in parts)
            self.words += whole.split() if max(map(len, parts)) > 1 else [word]

    def _add_literal(self, literal: str) -> None:
        self.words.append(f"{LITERAL}{len(self.literals)}")
        self.literals.append(literal)

    def _add_rest(self, rest: str) -> None:
        self._add_literal(rest)
        self.ends_in_literal = True

    def _end_line(self, rest: str) -> None:
        if self._has_code or self._last_word() in WORDS["pointer"]:
            self._add_rest(rest)
        elif self.words and self.words[-1] not in FUNCTION_WORDS:
            self.words.append(".")

    def _last_word(self) -> str:
        return next((word for word in reversed(self.words) if word not in BOUNDARIES), "")

    def _opens_literal(self, word: str, ending: str, rest: str) -> bool:
        if ending[:1] == ":":
            is_topic = _DIRECTS.isdisjoint(map(str.lower, self.words)) and not self.mentions_words
            return not (_ONE_QUOTE.fullmatch(rest) or (is_topic and _QUESTION.fullmatch(rest)))
        is_asked_about = word in WORDS["dictating"] and self.words[0] in WORDS["asking"]
        if is_asked_about and not ending and rest.split()[0].lower() in FUNCTION_WORDS:
            return False  # "how do I print a label" dictates nothing
        if word in _CUES:
            return not _MATERIAL_AHEAD.match(rest)
        return ending == "." and word in WORDS["pointer"] - {"this", "email", "message"}


def _is_pause(chunk: str, last_word: str, rest: str) -> bool:
    """Whether a mark that stands alone is punctuation, not an operator or a path."""
    if chunk in ("-", "\u2013", "\u2014"):
        following = "".join(rest.lower().split()[:1]).partition("'")[0]
        return following in FUNCTION_WORDS - {"a", "i", "the"}
    is_last = not chunk.strip("?!") and not rest and last_word not in FUNCTION_WORDS
    return is_last or chunk == ","


def _keeps_its_mark(chunk: str, core: str, rest: str) -> bool:
    """Whether a final mark is part of the token, as in "5!", "$?" and "what does save! do"."""
    if core[-1:].isdigit():
        return chunk.startswith("!", len(core))
    is_symbol = core.isascii() and not any(map(str.isalnum, core))
    if core == chunk or is_symbol:
        return core != chunk
    return _ASKED_ABOUT.match(chunk[-1] + rest) is not None
