"""Plain words in, an FTS5 query out."""

import re

MAX_WORDS = 64

# These scripts put no spaces between words, so each character is indexed and runs are phrases.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]+)")


def indexable(text: str) -> str:
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def match_any(query: str) -> str:
    """Every word is quoted, so none is taken for an operator."""
    words = re.findall(r"\w+", _UNSPACED.sub(r" \1 ", query))[:MAX_WORDS]
    return " OR ".join(f'"{indexable(word)}"' for word in words)
