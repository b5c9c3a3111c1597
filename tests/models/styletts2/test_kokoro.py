"""Kokoro-82M's real weights in our networks, against onnxruntime running its graph, module by module."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.text.test_published_conventions import SENTENCES
from tests.vectors import assert_matches
from tts_trainer import Voice
from tts_trainer.export.comparison import SPECTRA
from tts_trainer.export.kokoro import export_kokoro
from tts_trainer.models.styletts2.predictor import expected_durations
from tts_trainer.published import open_voice
from tts_trainer.published.styletts2.keys import SYMBOLS

pytestmark = pytest.mark.download

NODES = {
    "text": "/encoder/text_encoder/Transpose_2",
    "projected": "/encoder/bert_encoder/Add",
    "features": "/encoder/predictor/text_encoder/Concat_4",
    "logits": "/encoder/predictor/duration_proj/linear_layer/Add",
    "durations": "/encoder/Clip",
    "aligned": "/encoder/MatMul_1",
    "pitch": "/encoder/F0_proj/Conv",
    "energy": "/encoder/N_proj/Conv",
    "trunk": "/decoder/decoder/decode.3/Div_4",
    "source": "/decoder/decoder/generator/m_source/l_tanh/Tanh",
    "excitation": "/decoder/decoder/generator/Concat_3",
}
TOKENS = torch.tensor([[0, *map(SYMBOLS.rindex, "həlˈoʊ wˈɜɹld, ðɪs ɪz ɐ tˈɛst."), 0]])
LENGTHS = torch.tensor([TOKENS.shape[1]])
STYLE = 0.1 * torch.randn(1, 256, generator=torch.Generator().manual_seed(0))
ACOUSTIC, PROSODIC = STYLE.chunk(2, dim=1)


@pytest.fixture(scope="module")
def file():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


@pytest.fixture(scope="module")
def theirs(file):
    import onnx
    import onnxruntime

    graph = onnx.load(file)
    graph.graph.output.extend(onnx.ValueInfoProto(name=f"{node}_output_0") for node in NODES.values())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    outputs = session.run(None, {"input_ids": TOKENS.numpy(), "style": STYLE.numpy(), "speed": torch.ones(1).numpy()})
    return SimpleNamespace(**dict(zip(["wave", *NODES], map(torch.from_numpy, outputs), strict=True)))


@pytest.fixture(scope="module")
def model(file):
    return Voice.load(file).model.requires_grad_(False)


def test_text_encoder(model, theirs):
    encoded = model.text_encoder(TOKENS, LENGTHS)
    assert_matches(encoded, theirs.text, 1e-5)
    assert_matches(encoded.repeat_interleave(theirs.durations.flatten().long(), dim=2), theirs.aligned, 1e-5)


def test_plbert(model, theirs):
    assert_matches(model.plbert_projection(model.plbert(TOKENS, LENGTHS)), theirs.projected, 1e-5)


def test_predictor(model, theirs):
    features, logits = model.predictor(theirs.projected, LENGTHS, PROSODIC)
    assert_matches(features, theirs.features.mT, 1e-5)
    assert_matches(logits, theirs.logits, 1e-5)
    durations = expected_durations(logits, LENGTHS).round().clamp(min=1).long().flatten()
    assert_matches(durations, theirs.durations.flatten().long())
    pitch, energy = model.predictor.contours(features.repeat_interleave(durations, dim=2), PROSODIC)
    assert_matches(pitch, theirs.pitch[:, 0], 1e-5)
    assert_matches(energy, theirs.energy[:, 0], 1e-5)


def test_decoder_trunk(model, theirs):
    assert_matches(model.decoder.trunk(theirs.aligned, theirs.pitch[:, 0], theirs.energy[:, 0], ACOUSTIC), theirs.trunk)


def test_source(model, theirs):
    """The phase is a float32 in the tens of thousands, so the two round it differently."""
    generator = model.decoder.generator
    assert_matches(generator.source(theirs.pitch[:, 0], noise=0), theirs.source[:, :, 0], 2e-3)
    assert_matches(generator.analyse(theirs.source[:, :, 0])[:, :11], theirs.excitation[:, :11])


def test_generator(model, theirs):
    """The graph does not divide by the windows' overlap, which is 1.5 away from the ends."""
    wave = model.decoder.generator(theirs.trunk, theirs.excitation, ACOUSTIC)
    assert_matches(1.5 * wave[:, 10:-10], theirs.wave[:, 10:-10])


def test_the_repository_opens_by_its_name():
    assert open_voice("onnx-community/Kokoro-82M-v1.0-ONNX@main").description.tokenizer["convention"] == "kokoro"


def test_raw_text_is_spoken_as_kokoro_onnx_speaks_it(file, tmp_path):
    """The graph draws no noise, so its two runs differ by rounding alone: one is not optimised."""
    import kokoro_onnx
    import onnx
    import onnxruntime

    voice, graph = Voice.load(file), onnx.load(file)
    export_kokoro(voice, tmp_path)
    graph.graph.node.append(onnx.helper.make_node("Identity", ["/encoder/Clip_output_0"], ["duration"]))
    graph.graph.output.append(onnx.ValueInfoProto(name="duration"))
    runtimes, levels = [], onnxruntime.GraphOptimizationLevel
    for level in levels.ORT_ENABLE_ALL, levels.ORT_DISABLE_ALL:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.graph_optimization_level = torch.get_num_threads(), level
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        session._model_path = str(file)
        runtimes.append(kokoro_onnx.Kokoro.from_session(session, str(tmp_path / "voices.bin")))

    ours, own = [], []
    for text in SENTENCES:
        tokenizer, pack = runtimes[0].tokenizer, runtimes[0].get_voice_style("default")
        tokens = tokenizer.tokenize(" ".join(tokenizer.phonemize(text).split()))
        (first, durations), (second, _) = (item._infer(tokens, pack[len(tokens) - 1], 1.0) for item in runtimes)
        assert voice.tokenizer.encode(text) == [0, *tokens, 0]
        with torch.no_grad():
            wave, samples = next(voice.model.timed_passage([torch.tensor([0, *tokens, 0])], 0, noise=0))
        assert samples.tolist() == (600 * durations).tolist()
        ours.append(SPECTRA.distance(first, 1.5 * wave.numpy()))
        own.append(SPECTRA.distance(first, second))
        print(f"{ours[-1]:.4f} from the runtime, whose runs differ by {own[-1]:.4f}: {text}", flush=True)
    assert sum(ours) <= sum(own)
