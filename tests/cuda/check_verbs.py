"""`prepare` and the judges give on the stand-in what they give on the CPU. `test_commands.py` runs this file."""

import gc
import json

import numpy as np
import pytest
import torch

from tests.speech import synthetic
from tests.support import command, untrained_voice
from tts_trainer.audio.io import write_audio
from tts_trainer.text import espeak

TEXTS = ["Good morning to all of you.", "Please shut the window."]


def on_the_card(*words):
    """Runs a command, which must succeed, and returns whether it used the card's memory."""
    gc.collect()  # what an earlier run left would be freed meanwhile, and hide the rise
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert command(*words) == 0
    return torch.cuda.max_memory_allocated() > before


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """Whisper's real classes, tiny and untrained. It hears each of its words once, in some order."""
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

    folder, words = tmp_path_factory.mktemp("whisper"), ["Ġgood", "Ġmorning", "Ġall", "Ġwindow."]
    special = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    end, start, no_timestamps = range(len(words), len(words) + len(special))
    vocabulary = {token: number for number, token in enumerate(words + special)}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = WhisperConfig(
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end),
        vocab_size=len(vocabulary),
        d_model=8,
        decoder_start_token_id=start,
        begin_suppress_tokens=None,
    )
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(config)
    generation = {"no_timestamps_token_id": no_timestamps, "suppress_tokens": [start, no_timestamps]}
    generation |= {"no_repeat_ngram_size": 1, "min_new_tokens": len(words)}
    model.generation_config = type(model.generation_config)(
        **generation, decoder_start_token_id=start, eos_token_id=end, pad_token_id=end, is_multilingual=False
    )
    for part in (model, WhisperTokenizer(vocabulary, [], extra_special_tokens=special), WhisperFeatureExtractor()):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def waves():
    return [0.7 * synthetic(text) for text in TEXTS]


def test_prepare_cuts_the_same_clips(whisper, waves, tmp_path):
    talk = np.concatenate([np.pad(wave, espeak.SAMPLE_RATE) for wave in waves])
    write_audio(tmp_path / "talk.wav", talk + np.random.default_rng(0).normal(0, 3e-4, len(talk)), espeak.SAMPLE_RATE)
    given = "prepare", f"source={tmp_path / 'talk.wav'}", f"recognizer={whisper}", "language=en"
    assert on_the_card(*given, f"out={tmp_path / 'card'}")
    assert not on_the_card(*given, f"out={tmp_path / 'host'}", "device=cpu")
    card, host = ((tmp_path / name / "metadata.csv").read_text(encoding="utf-8") for name in ("card", "host"))
    assert card == host
    assert ".wav" in card


def test_evaluate_scores_the_recordings_the_same(whisper, waves, tmp_path):
    for number, wave in enumerate(waves):
        write_audio(tmp_path / f"{number}.wav", wave, espeak.SAMPLE_RATE)
    (tmp_path / "metadata.csv").write_text("".join(f"{number}.wav|ann|{text}\n" for number, text in enumerate(TEXTS)))
    untrained_voice("vits_ms", ["size=tiny"], ["ann"], " ".join(TEXTS)).save(tmp_path / "voice")
    given = "evaluate", f"voice={tmp_path / 'voice'}", f"data.path={tmp_path / 'metadata.csv'}", f"recognizer={whisper}"
    assert on_the_card(*given, f"report={tmp_path / 'card.json'}")
    assert not on_the_card(*given, f"report={tmp_path / 'host.json'}", "device=cpu")
    card, host = (json.loads((tmp_path / f"{name}.json").read_text(encoding="utf-8")) for name in ("card", "host"))
    assert not card["missing"]
    for name in ("naturalness", "likeness", "word_error_rate"):
        assert card["overall"][name] >= 0
        assert card["overall"][f"recordings_{name}"] == pytest.approx(host["overall"][f"recordings_{name}"], abs=1e-3)
