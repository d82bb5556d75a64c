"""Measures how often a small model copies each marker format exactly, given a response prefix."""

import random
import sys
from statistics import mean

from models import Assistant
from phrases import FORMS, generate_cue

TRIAL_COUNT = 50


def main() -> None:
    assistant = Assistant()
    print("| Form | Tokens | Intact, greedy | Intact, temperature 1 |")
    for name in sys.argv[1:] or FORMS:
        random.seed(1)
        results = []
        for _ in range(TRIAL_COUNT):
            topic, marker = generate_cue(), FORMS[name]()
            prompt = assistant.build_prompt(
                [f"My {topic} is called {marker}."], f"What is my {topic} called?"
            )
            results.append(
                assistant.score_continuation(f"{prompt}Your {topic} is called", f" {marker}")
            )
        greedy, sampled, tokens = zip(*results, strict=True)
        print(
            f"| {name} | {mean(tokens):.0f} | {sum(greedy)} of {TRIAL_COUNT} | {mean(sampled):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
