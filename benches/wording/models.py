"""The two kinds of model that the measurements use, on one CPU thread."""

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

torch.set_num_threads(1)
torch.set_grad_enabled(False)


class Assistant:
    """A small chat model whose system prompt contains the user's notes."""

    NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(self.NAME, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(self.NAME, dtype=torch.bfloat16)

    def build_prompt(self, notes: list[str], question: str) -> str:
        turns = [
            {"role": "system", "content": "Notes from the user:\n" + "\n".join(notes)},
            {"role": "user", "content": question},
        ]
        return str(
            self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        )

    def generate_responses(self, prompts: list[str], max_tokens: int) -> list[str]:
        batch = self.tokenizer(prompts, return_tensors="pt", padding=True)
        output = self.model.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
        return list(
            self.tokenizer.batch_decode(
                output[:, batch.input_ids.shape[1] :], skip_special_tokens=True
            )
        )

    def score_continuation(self, prefix: str, text: str) -> tuple[bool, float, int]:
        """Returns whether greedy decoding yields `text`, its probability, and its token count."""
        expected = self.tokenizer(text, return_tensors="pt").input_ids
        ids = torch.cat([self.tokenizer(prefix, return_tensors="pt").input_ids, expected], dim=1)
        token_count = expected.shape[1]
        logits = self.model(ids[:, :-1], logits_to_keep=token_count).logits[0].float()
        probability = logits.log_softmax(-1).gather(1, expected.T).sum().exp()
        return bool((logits.argmax(-1) == expected[0]).all()), float(probability), token_count


class Embedder:
    """A sentence-transformers model: mean pooling, then unit length."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name, dtype=torch.bfloat16)

    def __call__(self, texts: list[str]) -> torch.Tensor:
        parts = []
        for start in range(0, len(texts), 50):
            batch = self.tokenizer(texts[start : start + 50], return_tensors="pt", padding=True)
            states = self.model(**batch).last_hidden_state.float()
            parts.append((states * batch.attention_mask.unsqueeze(-1)).sum(1))
        return torch.nn.functional.normalize(torch.cat(parts), dim=1)
