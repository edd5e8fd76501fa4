"""Each library's everyday use. `python jobs.py JOB ENGINE FOLDER` pickles one job's result."""

import pickle
import sys
from pathlib import Path

import numpy as np

import defrost

SENTENCE = "The quick brown fox jumps over the lazy dog."


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def magika(folder):
    from magika import Magika

    root = Path(__file__).parents[2]
    files = [root / "src" / "lib.rs", root / "README.md", root / "Cargo.toml", Path(__file__)]
    return [(result.output.label.value, result.score) for result in Magika().identify_paths(files)]


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    picture = Image.new("RGB", (640, 200), "white")
    ImageDraw.Draw(picture).text((20, 20), "Invoice 2048\nTotal 19.99", "black", ImageFont.load_default(48), spacing=30)
    lines, _ = RapidOCR()(np.asarray(picture))
    return lines


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    return np.stack(list(TextEmbedding(name, cache_dir=str(folder)).embed([SENTENCE, "Short."])))


def kokoro(folder):
    from kokoro_onnx import Kokoro

    # The hub's copy has no voices, so this is a made-up one.
    voice = np.random.default_rng(0).normal(0, 0.1, (1, 1, 256)).astype("float32").repeat(510, axis=0)
    np.savez(folder / "voices.npz", made_up=voice)
    speaker = Kokoro(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), str(folder / "voices.npz"))
    audio, _ = speaker.create(SENTENCE, voice="made_up", trim=False)
    return audio


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(download("rhasspy/piper-voices", name), download("rhasspy/piper-voices", f"{name}.json"))
    chunks = voice.synthesize(SENTENCE, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    speech = np.load(folder / "speech.npy")
    resampled = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    audio = torch.from_numpy(np.pad(resampled, 16000).astype("float32"))
    model = load_silero_vad(onnx=True)
    return get_speech_timestamps(audio, model), model.audio_forward(audio, 16000).numpy()


def optimum(folder, session=None, **options):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    exported = folder / "distilgpt2"
    if not exported.exists():
        ORTModelForCausalLM.from_pretrained("distilbert/distilgpt2", export=True).save_pretrained(exported)
    if session is None:
        model = ORTModelForCausalLM.from_pretrained(exported, **options)
    else:
        configs = {"config": AutoConfig.from_pretrained(exported), "generation_config": GenerationConfig()}
        model = ORTModelForCausalLM(session=session(exported / "model.onnx"), **configs, **options)
    prompt = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(SENTENCE, return_tensors="pt")
    return model.generate(**prompt, max_new_tokens=16, do_sample=False, pad_token_id=0).tolist()


def optimum_with_binding(folder):
    return optimum(folder, use_io_binding=True)


def optimum_on_our_session(folder):
    return optimum(folder, defrost.InferenceSession)


if __name__ == "__main__":
    job, engine, folder = sys.argv[1:]
    if engine == "defrost":
        defrost.replace_onnxruntime()
    result = globals()[job](Path(folder))
    if engine == "defrost":
        assert "onnxruntime_pybind11_state" not in Path("/proc/self/maps").read_text(), "ONNX Runtime was loaded"
    Path(folder, f"{job}-{engine}.pickle").write_bytes(pickle.dumps(result))
