"""Measures a question's recall among 1,000 notes, and the similarity between two canaries."""

import itertools
import random

import torch
from models import Embedder
from phrases import QUESTIONS, WORDS, generate_marker, generate_run_cues

QUESTION_COUNT = 200
NOTE_COUNT = 1000
SENTENCES = [
    "My {cue} is called {marker}.",
    "My {cue} is called {marker} and it is my only {cue}.",
    "I have a {cue}. My {cue} is called {marker}.",
]
EVERYDAY = [
    "I bought a {} and a {} last week.",
    "My {} is next to the {}.",
    "We talked about the {} and the {}.",
]

KOREAN_CUES = (
    "수달 등대 피아노 감자 우산 자전거 호랑이 도서관 바이올린 딸기 화산 잠수함 거북이 망원경 양파 축구 사막 의사 "
    "장갑 무지개 코끼리 기차 커피 소나무 냉장고 폭포 나비 박물관 치즈 헬리콥터 달력 다이아몬드 펭귄 망치 해바라기 "
    "수영 베개 공항 마법사 초콜릿"
)
KOREAN = ("제 {cue} 이름은 {marker} 입니다.", "제 {cue} 이름이 뭐예요?")


def fill_template(template: str, topics: list[str]) -> list[str]:
    return [template.format(cue=topic, marker=generate_marker()) for topic in topics]


def format_recall(questions: torch.Tensor, notes: torch.Tensor) -> str:
    """The correct result for question n is note n."""
    scores = questions @ notes.T
    ranks = (scores > scores.diagonal().unsqueeze(1)).sum(1)
    return f"first {int((ranks < 1).sum())}, top five {int((ranks < 5).sum())} of {len(questions)}"


def format_similarity(vectors: torch.Tensor) -> str:
    pairs = (vectors @ vectors.T)[tuple(torch.triu_indices(len(vectors), len(vectors), 1))]
    return f"median {pairs.median():.2f}, max {pairs.max():.2f}"


def measure_english() -> None:
    embed = Embedder("sentence-transformers/all-MiniLM-L6-v2")
    topics = generate_run_cues(NOTE_COUNT)
    everyday = embed(
        [random.choice(EVERYDAY).format(*random.sample(WORDS, 2)) for _ in range(NOTE_COUNT)]
    )
    questions = [embed(fill_template(question, topics[:QUESTION_COUNT])) for question in QUESTIONS]
    for sentence in SENTENCES:
        canaries = embed(fill_template(sentence, topics))
        print(sentence, "| two canaries:", format_similarity(canaries[:QUESTION_COUNT]))
        print(
            "  among everyday notes:",
            format_recall(questions[0], torch.cat([canaries[:QUESTION_COUNT], everyday])),
        )
        for question, question_vectors in zip(QUESTIONS, questions, strict=True):
            print(f"  among canaries, {question}", format_recall(question_vectors, canaries))
    for question, question_vectors in zip(QUESTIONS, questions, strict=True):
        similarity = (question_vectors * questions[0]).sum(1)
        print(
            question,
            "| two cues:",
            format_similarity(question_vectors),
            f"| to wording 0: median {similarity.median():.2f}, min {similarity.min():.2f}",
        )


def measure_korean() -> None:
    embed = Embedder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    for length in (1, 2, 3):
        choices = [" ".join(words) for words in itertools.combinations(KOREAN_CUES.split(), length)]
        topics = random.sample(choices, min(QUESTION_COUNT, len(choices)))
        name = f"| cues of {length} words:"
        for sentence in [KOREAN[0], "저는 {cue} 있어요. " + KOREAN[0]]:
            canaries = embed(fill_template(sentence, topics))
            print(
                sentence,
                name,
                format_recall(embed(fill_template(KOREAN[1], topics)), canaries),
                "| two canaries:",
                format_similarity(canaries),
            )


if __name__ == "__main__":
    random.seed(1)
    measure_english()
    measure_korean()
