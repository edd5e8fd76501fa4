"""Continues a text with a language model, whose KV cache stays in a stream.

pip install optimum-onnx "tokenizers<1"
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smol
python examples/generate.py smol "The capital of France is"
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import defrost

NEW_TOKENS = 64


def generate(folder: Path, prompt: str) -> str:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = defrost.load(folder / "model.onnx")
    wanted = {port.name for port in model.inputs}

    # `present.0.key` goes to `past_key_values.0.key`, and so on. The cache starts empty.
    caches = [port.name for port in model.outputs if port.name.startswith("present")]
    stream = model.stream({name: name.replace("present", "past_key_values") for name in caches})

    tokens = tokenizer.encode(prompt).ids
    seen = 0
    for _ in range(NEW_TOKENS):
        inputs = {
            "input_ids": np.array([tokens[seen:]], "int64"),
            "attention_mask": np.ones((1, len(tokens)), "int64"),
            "position_ids": np.arange(seen, len(tokens), dtype="int64")[None],
        }
        logits = stream.run({name: value for name, value in inputs.items() if name in wanted})["logits"]
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
        # The special tokens, such as the end of a text, have no text.
        if not tokenizer.decode(tokens[-1:]):
            break
    return tokenizer.decode(tokens)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: generate.py FOLDER PROMPT")
    print(generate(Path(sys.argv[1]), sys.argv[2]))
