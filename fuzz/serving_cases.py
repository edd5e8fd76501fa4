"""Writes case folders for the operators that only TensorFlow 2.15 and tensorflow-text 2.15 can be the oracle of.

    python fuzz/serving_cases.py FOLDER [--seed N] && defrost test FOLDER

It needs the packages tensorflow==2.15.1, tensorflow-text==2.15.0 and sentencepiece.
"""

import argparse
import io
import json
import random
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow_text.python.ops import whitespace_tokenizer

# A name, a function, its arguments, and the objects whose resources it uses.
Case = tuple[str, Callable[..., Any], list[Any], list[Any]]

SYLLABLES = "the un able ing s re a b ab Ünï ß İ ǅ ﬁ ½ ＫＡ "
SYLLABLES += "e\u0301 o\u0323\u0307 \u0345 한 \u1112\u1161 日 本 カ ｶﾞ мир Σ 😀 7 42"
MARKS = [" "] * 12 + ["  ", "\t", "\n", "\u00a0", "\u3000", "\u200b", "\u00ad", ",", "!", "#", "##", "'", "—", "<sep>"]


def sentences(count: int) -> list[str]:
    parts = SYLLABLES.split() * 2 + MARKS
    return ["".join(random.choices(parts, k=random.randrange(14))) for _ in range(count)]


def strings(count: int = 400) -> Any:
    return np.array([line.encode() for line in [*sentences(count), "", " ", "##", "##a", "ab" * 80]])


def vocabulary() -> list[str]:
    pieces = [*SYLLABLES.split()[::2], "ab", "b", "unable", "ss", "u", "n", "i", "o", ",", "#", "a,"]
    return sorted({"[UNK]", *pieces, *("##" + piece for piece in pieces[::2] + ["s", "ing"])})


def normalizers() -> Iterator[Case]:
    def source_offsets(form: str, x: Any) -> Any:
        normalized, edits = text.normalize_utf8_with_offsets_map(x, form)
        starts = tf.strings.unicode_decode_with_offsets(normalized, "UTF-8")[1]
        ends = tf.cast(tf.strings.length(normalized), tf.int64)[:, None]
        return text.find_source_offsets(edits, tf.concat([starts, ends], 1))

    # tensorflow-text has an older Unicode than we have, so we take only characters that both know.
    points = [point for point in range(1, 0x30000) if unicodedata.ucd_3_2_0.category(chr(point)) not in ("Cn", "Cs")]
    characters = np.array([chr(point).encode() for point in points])
    broken = np.array([b"A\xff\xc3", b"\xe2\x82B"])
    for index, x in enumerate([strings(), characters, broken]):
        yield f"fold{index}", text.case_fold_utf8, [x], []
        for form in ["NFC", "NFD", "NFKC", "NFKD"]:
            yield f"{form}{index}", partial(text.normalize_utf8, normalization_form=form), [x], []
    for form in ["NFC", "NFKC"]:
        yield f"offsets_{form}", partial(source_offsets, form), [strings()], []
    for lower in [False, True]:
        normalizer = text.FastBertNormalizer(lower_case_nfd_strip_accents=lower)
        yield f"fast_normalize_{lower}", normalizer.normalize_with_offsets, [strings()], []
    scripts = np.array([-1, 0x110000, 0xD800, 0x10FFFF, *points], np.int32)
    yield "script", tf.strings.unicode_script, [scripts], []


def splitters() -> Iterator[Case]:
    def old_whitespace(x: Any) -> Any:
        points = tf.strings.unicode_decode(x, "UTF-8")
        operators = whitespace_tokenizer.gen_whitespace_tokenizer
        return list(operators.whitespace_tokenize_with_offsets(points.values, points.row_splits))

    def trim(x: Any, y: Any) -> Any:
        segments = [tf.strings.bytes_split(x), tf.strings.bytes_split(y), tf.strings.bytes_split(x)]
        trimmer = text.RoundRobinTrimmer(32)
        return trimmer.trim(segments), trimmer.generate_mask(segments)

    yield "whitespace", text.WhitespaceTokenizer().tokenize_with_offsets, [strings()], []
    yield "old_whitespace", old_whitespace, [strings()], []
    yield "trim", trim, [strings(), strings()], []
    for keeps in [False, True]:
        yield f"scripts_{keeps}", text.UnicodeScriptTokenizer(keeps).tokenize_with_offsets, [strings()], []
    for index, patterns in enumerate([(r"\s+|\pP", r"\pP"), (r"^a|b\b", ""), ("(a)(b)?", "ab")]):
        yield f"regex{index}", lambda x, p=patterns: text.regex_split_with_offsets(x, *p), [strings()], []


def wordpieces() -> Iterator[Case]:
    pieces = vocabulary()
    initializer = tf.lookup.KeyValueTensorInitializer(pieces, np.arange(len(pieces)))
    table = tf.lookup.StaticVocabularyTable(initializer, 1)
    for unknown, isolates, most in product(["[UNK]", None], [False, True], [None, 2]):
        settings = {"unknown_token": unknown, "split_unknown_characters": isolates, "max_chars_per_token": most}
        bert = text.BertTokenizer(table, token_out_type=tf.string, lower_case=isolates, **settings)
        yield f"bert_{bool(unknown)}_{isolates}_{most}", bert.tokenize_with_offsets, [strings()], [table]
    for whole, dtype in product([False, True], [tf.string, tf.int64]):
        fast = text.FastWordpieceTokenizer(pieces, "##", 20, dtype, "[UNK]", whole, support_detokenization=True)
        words = np.array(b" ".join(strings()).split()) if whole else strings()
        yield f"fast_{whole}_{dtype.name}", fast.tokenize_with_offsets, [words], []
    yield "fast_detokenize", fast.detokenize, [np.random.randint(len(pieces), size=(40, 5)).astype(np.int32)], []


def sentencepieces() -> Iterator[Case]:
    def use(tokenizer: Any, pieces: Any, x: Any, ids: Any) -> Any:
        names = tokenizer.id_to_string(ids)
        lookups = [names, tokenizer.string_to_id(names), tokenizer.string_to_id(x), tokenizer.vocab_size()]
        return tokenizer.tokenize_with_offsets(x), pieces.tokenize(x), tokenizer.detokenize(ids), lookups

    variants: list[dict[str, Any]] = [
        {},
        {"byte_fallback": True, "user_defined_symbols": ["<sep>", "ab"], "normalization_rule_name": "nmt_nfkc_cf"},
        {"add_dummy_prefix": False, "remove_extra_whitespaces": False, "normalization_rule_name": "identity"},
        {"treat_whitespace_as_suffix": True},
        {"remove_extra_whitespaces": False},
    ]
    for kind, (index, settings) in product(["unigram", "bpe", "char", "word"], enumerate(variants)):
        file = io.BytesIO()
        sizes = {"vocab_size": 400, "hard_vocab_limit": False, "character_coverage": 0.98, "minloglevel": 2}
        lines = iter(sentences(600))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, model_type=kind, **sizes, **settings
        )
        marks = {"add_bos": index in (1, 2), "add_eos": index in (2, 3), "reverse": index == 2}
        tokenizers = [text.SentencepieceTokenizer(file.getvalue(), dtype, **marks) for dtype in (tf.int32, tf.string)]
        ids = np.random.randint(int(tokenizers[0].vocab_size()), size=(300, 4)).astype(np.int32)
        yield f"sentencepiece_{kind}{index}", partial(use, *tokenizers), [strings(), ids], tokenizers


def quantize(x: Any) -> Any:
    return tf.quantization.quantize(x, tf.reduce_min(x), tf.reduce_max(x), tf.quint8, "MIN_FIRST")


def eight_bit_layers(x: Any, y: Any, weights: Any, bias: Any) -> Any:
    ops = tf.raw_ops

    def pair(operator: Any, a: Any, b: Any, **attributes: Any) -> Any:
        return operator(a[0], b[0], *a[1:], *b[1:], **attributes)

    from tensorflow.python.ops import gen_array_ops as arrays
    from tensorflow.python.ops import gen_math_ops as math
    from tensorflow.python.ops import gen_nn_ops as nn

    x, y, weights, bias, variance = map(quantize, [x, y, weights, bias, tf.abs(bias)])
    # A range without zero.
    shifted = (x[0], x[1] - 9, x[2] - 9)
    above = (x[0], x[1] + 9, x[2] + 9)
    rows = [arrays.quantized_reshape(each[0], [-1, 3], *each[1:]) for each in (x, y, shifted)]
    conv = pair(nn.quantized_conv2d, x, weights, strides=[1, 2, 2, 1], padding="SAME")
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    sums = [
        conv,
        pair(nn.quantized_conv2d, above, weights, strides=[1, 1, 1, 1], padding="SAME"),
        pair(math.quantized_mat_mul, rows[0], rows[1], transpose_b=True),
        pair(math.quantized_mat_mul, rows[2], rows[1], transpose_a=True),
        pair(math.quantized_mul, x, y),
        pair(math.quantized_add, x, y),
        pair(math.quantized_add, x, bias),
        pair(nn.quantized_bias_add, x, bias, out_type=tf.qint32),
        nn.quantized_batch_norm_with_global_normalization(*x, *bias, *variance, *bias, *bias, tf.qint32, 0.1, True),
    ]
    resize = partial(ops.QuantizedResizeBilinear, images=x[0], size=[11, 4], min=x[1], max=x[2])
    return [
        sums,
        [math.requantize(*each, *math.requantization_range(*each), tf.quint8) for each in sums],
        math.quantize_down_and_shrink_range(*conv, tf.quint8),
        [nn.quantized_relu(*x), nn.quantized_relu6(*x), nn.quantized_relu(*shifted)],
        [nn.quantized_max_pool(*x, **window), nn.quantized_avg_pool(*x, **window)],
        [resize(), resize(align_corners=True), resize(half_pixel_centers=True)],
        arrays.quantized_concat(3, *zip(x, y, above, strict=True)),
    ]


def floats(*shape: int) -> Any:
    return (np.random.randn(*shape) * random.uniform(0.5, 4)).astype(np.float32)


def xla_layers(x: Any, weights: Any, starts: Any, indices: Any) -> Any:
    convolution = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=3,
        input_feature_dimension=0,
        input_spatial_dimensions=[2, 1],
        kernel_input_feature_dimension=1,
        kernel_output_feature_dimension=0,
        kernel_spatial_dimensions=[2, 3],
        output_batch_dimension=1,
        output_feature_dimension=3,
        output_spatial_dimensions=[2, 0],
    )
    dot = xla_data_pb2.DotDimensionNumbers(
        lhs_batch_dimensions=[3],
        rhs_batch_dimensions=[2],
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[0],
    )
    gather = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[0, 2, 4], collapsed_slice_dims=[1], start_index_map=[2, 1], index_vector_dim=1
    )
    return [
        xla.conv(x, weights, [2, 1], [[1, -1], [0, 2]], [1, 2], [2, 1], convolution, 2),
        xla.dot_general(x, weights, dot),
        xla.dynamic_slice(x, starts, [2, 3, 1, 2]),
        xla.dynamic_update_slice(x, weights[:2, :, :, :2], starts),
        xla.pad(x, 1.5, [1, -1, 0, 2], [0, 2, -2, 1], [0, 1, 2, 0]),
        xla.gather(x, indices, gather, [2, 1, 3, 3]),
    ]


def crosses(x: Any, numbers: Any) -> Any:
    ragged = tf.strings.split(x)
    columns = [numbers, ragged.to_sparse(), ragged, tf.cast(tf.strings.length(ragged), tf.int64)]
    return tf.ragged.cross(columns), tf.ragged.cross_hashed(columns), tf.ragged.cross_hashed(columns[:3], 99, 5)


def pictures(x: Any) -> Any:
    deep = tf.cast(x[..., :2], tf.uint16) * 251
    files = [
        tf.io.encode_jpeg(x),
        tf.io.encode_jpeg(x[..., :1], quality=3, density_unit="cm", x_density=7),
        tf.io.encode_jpeg(x, chroma_downsampling=False, optimize_size=True, xmp_metadata="<x/>"),
        tf.io.encode_jpeg(x, progressive=True),
        tf.raw_ops.EncodeJpegVariableQuality(images=x, quality=tf.cast(x[0, 0, 0] % 100, tf.int32)),
    ]
    # Another compressor gives other bytes for the same pixels.
    return files, tf.io.decode_png(tf.io.encode_png(x, 0)), tf.io.decode_png(tf.io.encode_png(deep), dtype=tf.uint16)


def numeric() -> Iterator[Case]:
    for index in range(8):
        arrays = [floats(2, 7, 6, 3), floats(2, 7, 6, 3), floats(3, 3, 3, 5), floats(3)]
        yield f"eight_bit{index}", eight_bit_layers, arrays, []
        places = [np.random.randint(-2, 7, shape).astype(np.int32) for shape in [(4,), (3, 2, 2)]]
        compiled = tf.function(xla_layers, jit_compile=True)
        yield f"xla{index}", compiled, [floats(4, 6, 7, 3), floats(4, 2, 3, 2), *places], []
    yield "crosses", crosses, [strings(20), np.random.randint(-9, 9, (25, 2))], []
    yield "pictures", pictures, [np.random.randint(256, size=(21, 34, 3)).astype(np.uint8)], []


def save(folder: Path, function: Callable[..., Any], arguments: list[Any], resources: list[Any]) -> None:
    def flat(*inputs: Any) -> dict[str, Any]:
        outputs = tf.nest.flatten(function(*inputs), expand_composites=True)
        plain = {tf.quint8: tf.uint8, tf.qint32: tf.int32}
        outputs = [tf.bitcast(y, plain[y.dtype]) if y.dtype in plain else y for y in outputs]
        return {f"y{index:02}": output for index, output in enumerate(outputs)}

    inputs = {f"x{index}": tf.constant(argument) for index, argument in enumerate(arguments)}
    module = tf.Module()
    module.resources = resources
    module.serve = tf.function(flat, input_signature=[tf.TensorSpec(x.shape, x.dtype, k) for k, x in inputs.items()])
    tf.saved_model.save(module, str(folder / "saved_model"), signatures=module.serve)
    for name, tensors in [("inputs", inputs), ("expected", module.serve(*inputs.values()))]:
        arrays: dict[str, Any] = {
            key: np.array(x.numpy(), bytes if x.dtype == tf.string else None) for key, x in tensors.items()
        }
        np.savez(folder / f"{name}.npz", **arrays)
    (folder / "case.json").write_text(json.dumps({"source": f"tensorflow {tf.__version__}"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    np.random.seed(options.seed)
    for family in [normalizers, splitters, wordpieces, sentencepieces, numeric]:
        for name, function, arguments, resources in family():
            save(options.folder / name, function, arguments, resources)


if __name__ == "__main__":
    main()
