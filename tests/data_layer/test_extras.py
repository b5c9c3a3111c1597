"""What an objective may ask for beside the clips: silent edges, pitch, references and texts with no audio."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.data_layer.corpora import LIMITS, RATE, prepare, simple_corpus, text_settings, write, write_clip
from tts_trainer.contract import InputLimits
from tts_trainer.data import clips as clips_module
from tts_trainer.errors import DataError

LETTERS = text_settings(frontend="characters", convention="boundaries")
TEXT_ONLY = InputLimits(15, 1, False, max_tokens=20, text_only=True)


def spelled(corpus, tokens):
    return "".join(corpus.tokenizer.symbols[token] for token in tokens).strip("$")


def test_edges_are_silent_and_the_pitch_lines_up_with_them(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.wav", wave=0.5 * np.sin(2 * np.pi * 200 * np.arange(1, RATE // 2) / RATE))
    limits = replace(LIMITS, edge_samples=3200, pitch_hop=64)
    clips = prepare(write(tmp_path / "list.txt", "a.wav|Hello.\n"), limits, cache_dir=tmp_path / "cache").train
    batch = clips.batch([0], frames=120)
    assert batch.sample_lengths.tolist() == [(RATE // 2 - 1 + 6400) // 128 * 128]
    assert batch.waves[0].nonzero()[[0, -1], 0].tolist() == [3200, 3200 + RATE // 2 - 2]
    pitch = batch.extras["pitch"][0]
    assert len(pitch) == 240
    assert not pitch[:45].any() and not pitch[180:].any()
    np.testing.assert_allclose(pitch[55:170], 200, rtol=0.01)

    with monkeypatch.context() as patch:
        patch.setattr(clips_module, "track_pitch", None)  # it is not tracked again
        assert torch.equal(clips.batch([0], frames=120).extras["pitch"][0], pitch)
    [stored] = (tmp_path / "cache").rglob("arrays/*.pack")
    stored.write_bytes(stored.read_bytes()[:-40] + b"\xff" * 40)
    assert torch.equal(clips.batch([0], frames=120).extras["pitch"][0], pitch)


def test_a_reference_is_any_clip_of_the_same_speaker_and_follows_from_the_step(tmp_path):
    clips = prepare(simple_corpus(tmp_path, clips=9), replace(LIMITS, references=True)).train
    for index in range(len(clips)):
        drawn = {clips.select([index], step)[0].reference.name for step in range(60)}
        assert drawn == {clips.name(other) for other in np.flatnonzero(clips.speakers == clips.speakers[index])}
    [chosen] = clips.select([2], 7)
    assert clips.select([0, 2], 7)[1] == chosen
    extras, alone = clips.reader.read([chosen]).extras, clips.reader.read([chosen.reference])
    assert torch.equal(extras["reference_waves"], alone.waves)
    assert torch.equal(extras["reference_lengths"], alone.sample_lengths)


def test_extra_texts_are_drawn_for_each_clip_and_belong_to_the_fingerprint(tmp_path, caplog):
    manifest, limits = simple_corpus(tmp_path), replace(LIMITS, extra_texts=True)
    texts = write(tmp_path / "extra.txt", "hello all\n\nx/1.wav|we go|7\nit is|anything\nzebra\n")
    corpus = prepare(manifest, limits, LETTERS, extra_texts=texts)
    assert f"Left out 1 of 4 texts that have symbols that the corpus lacks, such as {texts}:5" in caplog.text
    batches = [corpus.train.reader.read(corpus.train.select([0, 1], step)) for step in range(20)]
    drawn = {spelled(corpus, tokens) for batch in batches for tokens in batch.extras["extra_tokens"].tolist()}
    assert drawn == {"hello all", "we go", "it is"}
    assert corpus.fingerprint != prepare(manifest, limits, LETTERS).fingerprint


def test_a_corpus_of_text_is_cut_to_fit_and_split_by_content(tmp_path, caplog):
    lines = ["one two", "one two", "first part. second part.", "a sentence that is far too long", "?!", "costs $"]
    corpus = prepare(write(tmp_path / "texts.txt", "\n".join(lines)), TEXT_ONLY, LETTERS)
    assert "Left out 3 of 7 texts" in caplog.text
    assert (len(corpus.train), len(corpus.validation), corpus.speakers) == (2, 1, ())
    batches = corpus.train.batch([0, 1]), corpus.validation.batch([0])
    texts = {spelled(corpus, tokens) for batch in batches for tokens in batch.tokens.tolist()}
    assert texts == {"one two", "first part.", "second part."}
    assert batches[0].extras["spaces"].sum(1).tolist() == [1, 1]
    shuffled = prepare(write(tmp_path / "shuffled.txt", "\n".join(lines[::-1])), TEXT_ONLY, LETTERS)
    assert shuffled.fingerprint == corpus.fingerprint


def test_an_empty_file_of_text_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"There is no text to use in .*: it is empty"):
        prepare(write(tmp_path / "texts.txt", "\n\n"), TEXT_ONLY, LETTERS)
