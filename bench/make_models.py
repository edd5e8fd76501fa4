"""Builds the benchmark models as case folders.

usage: make_models.py OUT_DIR [NAME...]
Keras networks get seeded weights and calibrated batch statistics, so activations have realistic
sizes; each is saved as a frozen graph (model.pb) and, for the peers, as peer.onnx;
the image classifiers also as peer.tflite.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx
from cases import Maker, Tensors, floats, main, save
from huggingface_hub import hf_hub_download
from keras import applications, layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def freeze(folder: Path, function: Callable[..., tf.Tensor], x: np.ndarray) -> None:
    spec = [tf.TensorSpec(x.shape, x.dtype, "x")]
    traced = tf.function(function, input_signature=spec)
    frozen = convert_variables_to_constants_v2(traced.get_concrete_function(), lower_control_flow=False)
    graph = frozen.graph.as_graph_def()
    (folder / "model.pb").write_bytes(graph.SerializeToString())
    names = {"input_names": ["x:0"], "output_names": [frozen.outputs[0].name], "tensors_to_rename": {"x:0": "x"}}
    tf2onnx.convert.from_graph_def(graph, **names, opset=17, output_path=str(folder / "peer.onnx"))
    save(folder, {"x": x}, {frozen.outputs[0].op.name: traced(x).numpy()}, 5e-4)


def network(build: Callable[[], keras.Model], shape: tuple[int, ...], scale: float = 1) -> Maker:
    def make(folder: Path) -> None:
        keras.utils.set_random_seed(0)
        model = build()
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        sample = floats(4, *shape[1:]) * scale
        model(sample, training=True)
        freeze(folder, lambda x: model(x, training=False), np.resize(sample, shape))

    return make


def classifier(build: Callable[..., keras.Model], side: int = 224, batch: int = 1, scale: float = 1) -> Maker:
    shape = (side, side, 3)
    make_network = network(
        lambda: build(weights=None, input_shape=shape, classifier_activation=None), (batch, *shape), scale
    )

    def make(folder: Path) -> None:
        make_network(folder)
        outputs = list(np.load(folder / "expected.npz"))
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(folder / "model.pb"), ["x"], outputs)
        (folder / "peer.tflite").write_bytes(converter.convert())

    return make


def published(repo: str, file: str, inputs: Tensors, share: float = 5e-4) -> Maker:
    def make(folder: Path) -> None:
        shutil.copyfile(hf_hub_download(repo, file), folder / "model.onnx")
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        names = [output.name for output in session.get_outputs()]
        save(folder, inputs, dict(zip(names, session.run(names, inputs), strict=True)), share)

    return make


def sentence(length: int) -> Tensors:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def core_ops(x: tf.Tensor) -> tf.Tensor:
    """The five core operator families, on 4 MB tensors."""
    sums = tf.cumsum(x, 1, exclusive=True, reverse=True)
    flipped = tf.reverse_sequence(x, tf.range(16, dtype=tf.int64) * 16 + 8, seq_axis=1, batch_axis=0)
    stacked = tf.stack([tf.maximum(tf.maximum(sums, flipped), x), tf.cumsum(x, 2)], 1)
    return tf.cast(tf.argmax(tf.stack([flipped, x], 1), 3), tf.float32) + tf.reduce_max(stacked, 3)


MINILM = "Xenova/all-MiniLM-L6-v2"
PHONEMES: Tensors = {
    "input": np.random.default_rng(0).integers(10, 120, (1, 40)),
    "input_lengths": np.array([40], np.int64),
    "scales": np.array([0, 1, 0], np.float32),  # no noise, so the audio is repeatable
}
MODELS: dict[str, Maker] = {
    "resnet50": classifier(applications.ResNet50),
    "mobilenet_v2": classifier(applications.MobileNetV2),
    "efficientnet_b0": classifier(applications.EfficientNetB0, scale=100),
    "inception_v3": classifier(applications.InceptionV3, 299),
    "bilstm": network(
        lambda: keras.Sequential([layers.Bidirectional(layers.LSTM(256)), layers.Dense(8)]), (1, 100, 128)
    ),
    "small_mlp": network(lambda: keras.Sequential([layers.Dense(n, "tanh") for n in (128, 128, 64, 8)]), (1, 64)),
    "core_ops": lambda folder: freeze(folder, core_ops, floats(16, 256, 256)),
    "minilm": published(MINILM, "onnx/model.onnx", sentence(128)),
    "minilm_short": published(MINILM, "onnx/model.onnx", sentence(12)),
    "minilm_int8": published(MINILM, "onnx/model_quantized.onnx", sentence(128), 0.04),
    "piper_tts": published(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", PHONEMES, 2e-3
    ),
}


if __name__ == "__main__":
    main(MODELS)
