"""Writes a small Llama model with random weights to the GGUF file that the argument names."""

import string
import sys

import numpy
from gguf import GGUFWriter, TokenType

WIDTH, LAYER_COUNT, HEAD_COUNT = 64, 1, 1
# With pairs of letters, a prompt has about three tokens for each word.
LETTERS = "\N{LOWER ONE EIGHTH BLOCK}" + string.ascii_lowercase
TOKENS = {
    "<unk>": TokenType.UNKNOWN,
    **dict.fromkeys(["<s>", "</s>"], TokenType.CONTROL),
    **{f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)},
    **{first + second: TokenType.NORMAL for first in LETTERS for second in ["", *LETTERS]},
}

writer = GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(8192)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(WIDTH)
writer.add_block_count(LAYER_COUNT)
writer.add_head_count(HEAD_COUNT)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_tokenizer_model("llama")
writer.add_token_list(list(TOKENS))
writer.add_token_types(list(TOKENS.values()))

shapes: dict[str, tuple[int, ...]] = {"token_embd": (len(TOKENS), WIDTH), "output_norm": (WIDTH,)}
for layer in range(LAYER_COUNT):
    for name in ("attn_norm", "ffn_norm"):
        shapes[f"blk.{layer}.{name}"] = (WIDTH,)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.{layer}.{name}"] = (WIDTH, WIDTH)
generator = numpy.random.default_rng(0)
for name, shape in shapes.items():
    writer.add_tensor(f"{name}.weight", generator.normal(0, 0.1, shape).astype(numpy.float32))
# A lone byte is invalid UTF-8, which the chat endpoint rejects, so only letters get high logits.
is_text = numpy.array([[kind == TokenType.NORMAL] for kind in TOKENS.values()])
output = generator.normal(0, 1, shapes["token_embd"]) * is_text
writer.add_tensor("output.weight", output.astype(numpy.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
