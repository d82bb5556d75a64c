"""Word matching, instead of an embedding model."""

import re


def split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def contains_all_words(query: str, text: str) -> bool:
    return split_words(query) <= split_words(text)


def count_missing_words(query: str, text: str) -> int:
    return len(split_words(query) - split_words(text))
