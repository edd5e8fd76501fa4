"""Writes `tokenizers.pbtxt`: tensorflow-text's operators on a few strings, each result beside the value that it gave.

It needs the packages tensorflow==2.15.1, tensorflow-text==2.15.0 and sentencepiece.
"""

import io
from pathlib import Path
from typing import Any

import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from google.protobuf import text_format
from tensorflow_text.python.ops import fast_wordpiece_tokenizer, normalize_ops, sentencepiece_tokenizer

STRINGS = ["the cat sat  on the mat", "Ünï ﬁt 日本", "", "unable cats"]
WORDS = ["unable", "cats", "dogs", "", "onables"]
CORPUS = ["the cat sat on the mat", "a cat is unable to fit", "mats and cats"]
VOCABULARY = ["[UNK]", "the", "cat", "##s", "un", "##able", "sat", "on"]


def pieces(algorithm: str, x: tf.Tensor) -> list[Any]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type=algorithm,
        vocab_size=24,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    operators = sentencepiece_tokenizer.gen_sentencepiece_tokenizer
    handle = operators.sentencepiece_op(model=model.getvalue(), shared_name=algorithm)
    tokens = operators.sentencepiece_tokenize_with_offsets_op(handle, x, 0, 1.0, True, False, False, tf.int32)
    return [*tokens, operators.sentencepiece_detokenize_op(handle, tokens[0], tokens[1], False, False, False)]


def results() -> dict[str, list[Any]]:
    x = tf.constant(STRINGS)
    builder = fast_wordpiece_tokenizer.pywrap_fast_wordpiece_tokenizer_model_builder
    # Splitting into words would add a table of all punctuation to the model.
    no_pretokenization = True
    model = list(builder.build_fast_wordpiece_model(VOCABULARY, 100, "##", "[UNK]", no_pretokenization, False))
    fast = fast_wordpiece_tokenizer.gen_fast_wordpiece_tokenizer
    normalized, edits = text.normalize_utf8_with_offsets_map(x, "NFKC")
    offsets = normalize_ops.gen_normalize_ops.find_source_offsets(edits, [0, 0, 6, 8, 0, 0], [0, 1, 4, 5, 6])
    return {
        "unigram": pieces("unigram", x),
        "bpe": pieces("bpe", x),
        "fast_wordpiece": list(fast.fast_wordpiece_tokenize_with_offsets(WORDS, tf.constant(model, tf.uint8))),
        "normalized": [normalized, offsets, text.case_fold_utf8(x)],
    }


def main() -> None:
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        for name, tensors in results().items():
            for index, (tensor, value) in enumerate(zip(tensors, session.run(tensors), strict=True)):
                tf.identity(tensor, name=f"got/{name}/{index}")
                tf.constant(value, tensor.dtype, name=f"expected/{name}/{index}")
    definition = graph.as_graph_def()
    lines = [f"node {{ {text_format.MessageToString(node, as_one_line=True)} }}\n" for node in definition.node]
    Path(__file__).with_name("tokenizers.pbtxt").write_text("".join(lines))


if __name__ == "__main__":
    main()
