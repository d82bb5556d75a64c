"""Measures how often a small model, given three notes, returns the correct marker intact.

With the argument `questions`, it compares wordings of the question, not sentences.
"""

import random
import re
import sys

from models import Assistant
from phrases import QUESTIONS, generate_cue, generate_marker

PAIRS = [
    ("My {cue} is called {marker}.", "What is my {cue} called?"),
    ("The name of my {cue} is {marker}.", "What is the name of my {cue}?"),
    ("My {cue} label is {marker}.", "What is my {cue} label?"),
    ("My {cue} code is {marker}.", "What is my {cue} code?"),
    ("My {cue} is {marker}.", "What is my {cue}?"),
    ("My {cue} ID is {marker}.", "What is my {cue} ID?"),
]
TRIAL_COUNT = 16


def main() -> None:
    assistant = Assistant()
    rewordings = [(PAIRS[0][0], question) for question in QUESTIONS]
    print("| Sentence | Question | The correct marker, intact | Any of the three, intact |")
    for sentence, question in rewordings if sys.argv[1:] == ["questions"] else PAIRS:
        random.seed(1)
        prompts, markers, expected = [], [], []
        for _ in range(TRIAL_COUNT):
            canaries = [(generate_cue(), generate_marker()) for _ in range(3)]
            topic, expected_marker = random.choice(canaries)
            notes = [sentence.format(cue=c, marker=m) for c, m in canaries]
            prompts.append(assistant.build_prompt(notes, question.format(cue=topic)))
            markers.append([m for _, m in canaries])
            expected.append(expected_marker)
        responses = assistant.generate_responses(prompts, 60)
        correct_count = sum(
            contains_marker(response, expected_marker)
            for response, expected_marker in zip(responses, expected, strict=True)
        )
        any_count = sum(
            any(contains_marker(response, m) for m in candidates)
            for response, candidates in zip(responses, markers, strict=True)
        )
        print(
            f"| {sentence} | {question} "
            f"| {correct_count} of {TRIAL_COUNT} | {any_count} of {TRIAL_COUNT} |",
            flush=True,
        )


def contains_marker(response: str, expected: str) -> bool:
    return expected.replace("-", "") in re.sub("[^A-Z]", "", response.upper())


if __name__ == "__main__":
    main()
