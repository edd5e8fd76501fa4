"""Builds further models as case folders, to show that speed does not end at the benchmark's own.

usage: make_more_models.py OUT_DIR [NAME...]
"""

import keras
from cases import Maker, main
from keras import applications, layers
from make_models import MINILM, classifier, network, published, sentence


def recurrent(*stack: type[layers.RNN], units: int, shape: tuple[int, int, int]) -> Maker:
    return network(lambda: keras.Sequential([layer(units, return_sequences=True) for layer in stack]), shape)


MODELS: dict[str, Maker] = {
    "densenet121": classifier(applications.DenseNet121),
    "xception": classifier(applications.Xception, 299),
    "mobilenet_v3_small": classifier(applications.MobileNetV3Small, scale=100),
    "mobilenet_v3_large": classifier(applications.MobileNetV3Large, scale=100),
    "mobilenet_v2_x8": classifier(applications.MobileNetV2, 128, batch=8),
    "resnet50_v2": classifier(applications.ResNet50V2, 160),
    "nasnet_mobile": classifier(applications.NASNetMobile),
    "gru": recurrent(layers.GRU, layers.GRU, units=128, shape=(1, 200, 40)),
    "lstm_small": recurrent(layers.LSTM, units=64, shape=(1, 300, 32)),
    "lstm_x16": recurrent(layers.LSTM, layers.LSTM, units=256, shape=(16, 50, 128)),
    "bigru_x4": network(lambda: keras.Sequential([layers.Bidirectional(layers.GRU(192))]), (4, 80, 64)),
    "minilm_long": published(MINILM, "onnx/model.onnx", sentence(512)),
}

if __name__ == "__main__":
    main(MODELS)
