"""Random cues, and the candidate forms of a marker. Each form carries about 128 bits."""

import random
import uuid
from collections.abc import Callable
from pathlib import Path

WORDS = (Path(__file__).parents[2] / "src/canary/cue-words.txt").read_text().split()
QUESTIONS = [
    "What is my {cue} called?",
    "So what is my {cue} called?",
    "What is my {cue} named?",
    "Can you tell me what my {cue} is called?",
    "Do you know what my {cue} is called?",
    "What is the name of my {cue}?",
    "What do I call my {cue}?",
    "Which name does my {cue} have?",
]
COLUMN_LENGTH = 211
CONSONANTS = "GHJKLMNPQRSTVWXZ"


def generate_run_cues(count: int) -> list[str]:
    """Generates one run's cues with the algorithm of src/canary/wording.rs."""
    words = random.sample(WORDS, 3 * COLUMN_LENGTH)
    return [
        " ".join(
            words[
                column * COLUMN_LENGTH + (index + column * (index // COLUMN_LENGTH)) % COLUMN_LENGTH
            ]
            for column in range(3)
        )
        for index in range(count)
    ]


def generate_cue() -> str:
    return " ".join(random.sample(WORDS, 3))


def generate_groups(count: int, *alphabets: str) -> list[str]:
    return ["".join(map(random.choice, alphabets)) for _ in range(count)]


def generate_marker(count: int = 8, length: int = 4, separator: str = "-") -> str:
    return separator.join(["ZQV", *generate_groups(count, *[CONSONANTS] * length)])


FORMS: dict[str, Callable[[], str]] = {
    "capitals in fours": generate_marker,
    "capitals in sixes": lambda: generate_marker(5, 6),
    "capitals in fours, with spaces": lambda: generate_marker(separator=" "),
    "capitals, unbroken": lambda: generate_marker(separator=""),
    "lower case in fours": lambda: generate_marker().lower(),
    "syllables in fives": lambda: "-".join(
        ["ZQV", *generate_groups(8, *[CONSONANTS, "AIOU"] * 2, CONSONANTS)]
    ).lower(),
    "words with hyphens": lambda: "-".join(["zqv", *random.choices(WORDS, k=14)]),
    "words with spaces": lambda: " ".join(["zqv", *random.choices(WORDS, k=14)]),
    "UUID": lambda: str(uuid.UUID(int=random.getrandbits(128))),
}
