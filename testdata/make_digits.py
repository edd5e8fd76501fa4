"""Trains a small network to read digits, and writes it as two case folders: a frozen graph and an ONNX model.

    pip install tensorflow-cpu==2.22.0 keras==3.16.0 tf2onnx==1.17.0 onnxruntime==1.32.0 scikit-learn==1.9.1
    python testdata/make_digits.py
"""

import json
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

ROOT = Path(__file__).parent / "digits"
OUTPUTS = ["probabilities", "digit"]
SOURCE = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI), as scikit-learn bundles it"


def train(images: np.ndarray, labels: np.ndarray) -> keras.Model:
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(16, 3, padding="same", use_bias=False, name="conv1"),
            layers.BatchNormalization(momentum=0.9, name="norm1"),
            layers.ReLU(name="relu1"),
            layers.Conv2D(24, 3, padding="same", activation="relu", name="conv2"),
            layers.MaxPooling2D(name="pool"),
            layers.Flatten(name="flatten"),
            layers.Dropout(0.3),
            layers.Dense(10, name="logits"),
        ],
        name="net",
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images, labels, epochs=25, verbose=0)
    return model


def freeze(model: keras.Model) -> tf.compat.v1.GraphDef:
    logits = tf.function(lambda image: model(image, training=False))
    traced = logits.get_concrete_function(tf.TensorSpec([None, 8, 8, 1], tf.float32, "image"))
    frozen = convert_variables_to_constants_v2(traced)
    with tf.Graph().as_default() as graph:
        [scores] = tf.import_graph_def(frozen.graph.as_graph_def(), return_elements=[frozen.outputs[0].name], name="")
        tf.nn.softmax(scores, name="probabilities")
        tf.argmax(scores, axis=1, name="digit")
    return tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), OUTPUTS)


def run_graph(graph: tf.compat.v1.GraphDef, images: np.ndarray) -> list[np.ndarray]:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        return list(session.run([f"{name}:0" for name in OUTPUTS], {"image:0": images}))


def to_onnx(graph: tf.compat.v1.GraphDef) -> bytes:
    names = {f"{name}:0": name for name in ["image", *OUTPUTS]}
    inputs, *outputs = names
    model, _ = tf2onnx.convert.from_graph_def(
        graph, input_names=[inputs], output_names=outputs, tensors_to_rename=names, opset=17
    )
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return bytes(model.SerializeToString())


def spoil(converted: bytes) -> bytes:
    """Pads the second convolution on two sides only, for the walk in docs/debugging.md."""
    model = onnx.load_from_string(converted)
    convolution = [node for node in model.graph.node if node.op_type == "Conv"][1]
    [pads] = [attribute for attribute in convolution.attribute if attribute.name == "pads"]
    pads.ints[:] = [0, 0, 2, 2]
    return bytes(model.SerializeToString())


def write_case(model_path: Path, model: bytes, images: np.ndarray, outputs: list[np.ndarray], about: str) -> None:
    folder = model_path.parent
    folder.mkdir(parents=True, exist_ok=True)
    model_path.write_bytes(model)
    probabilities, digit = outputs
    np.savez_compressed(folder / "inputs.npz", image=images)
    np.savez_compressed(folder / "expected.npz", probabilities=probabilities, digit=digit)
    settings = {"rtol": 1e-4, "atol": 1e-6, "source": SOURCE, "license": "CC-BY-4.0", "about": about}
    (folder / "case.json").write_text(json.dumps(settings, indent=1) + "\n")


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, held_images, train_labels, held_labels = train_test_split(images, digits.target, random_state=0)
    graph = freeze(train(train_images, train_labels))
    right = np.sum(run_graph(graph, held_images)[1] == held_labels)
    about = f"Reads {right} of {len(held_labels)} held-out images rightly. The inputs are held-out digits, 0 to 9."
    print(about)

    samples = held_images[[np.argmax(held_labels == digit) for digit in range(10)]]
    write_case(ROOT / "tensorflow/model.pb", graph.SerializeToString(), samples, run_graph(graph, samples), about)
    converted = to_onnx(graph)
    outputs = onnxruntime.InferenceSession(converted).run(OUTPUTS, {"image": samples})
    write_case(ROOT / "onnx/model.onnx", converted, samples, outputs, about)
    (ROOT / "faulty.onnx").write_bytes(spoil(converted))


if __name__ == "__main__":
    main()
