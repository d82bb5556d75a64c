"""Writes typical JSON logs to standard output, for timing `scan`: scan_logs.py MEGABYTES"""

import base64
import json
import random
import sys
import uuid

VOCABULARY = "request completed user session memory search failed retry upstream cache miss for with in after"
WORDS = VOCABULARY.split()
USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"


def generate_line(index: int) -> str:
    request = uuid.UUID(int=random.getrandbits(128))
    record: dict[str, object] = {
        "time": f"2026-03-04T10:{index // 60000 % 60:02}:{index // 1000 % 60:02}.{index % 1000:03}Z",
        "level": random.choice(["INFO", "INFO", "DEBUG", "WARN"]),
        "message": " ".join(random.choices(WORDS, k=random.randint(3, 12))),
        "request_id": str(request),
        "trace_id": random.randbytes(16).hex(),
        "path": random.choice(
            [
                "/health",
                "/v1/chat?stream=true&q=a%20b",
                f"/v1/sessions/{request}/events",
            ]
        ),
        "status": random.choice([200, 200, 404, 500]),
        "duration_ms": round(random.expovariate(0.02), 2),
    }
    extras = [
        {"agent": USER_AGENT},
        {"body": json.dumps({"query": "café menu", "top_k": 5})},
        {"stack": 'Traceback:\n  File "/app/store.py", line 41\n\traise KeyError(<id>)'},
        {"cursor": base64.b64encode(random.randbytes(48)).decode()},
    ]
    if random.random() < 0.4:
        record.update(random.choice(extras))
    return json.dumps(record) + "\n"


def main() -> None:
    random.seed(1)
    block = "".join(map(generate_line, range(30_000))).encode()
    for _ in range(int(sys.argv[1]) * 10**6 // len(block) + 1):
        sys.stdout.buffer.write(block)


if __name__ == "__main__":
    main()
