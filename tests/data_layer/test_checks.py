"""Each fault, on real files, with its action. The numbers are those of public reports of failed trainings."""

import json
import os
import struct
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soxr

from tests.data_layer.corpora import (
    LIMITS,
    RATE,
    ROOT,
    TEXTS,
    data_settings,
    found,
    prepare,
    simple_corpus,
    sound,
    survey,
    text_settings,
    write,
    write_clip,
)
from tts_trainer.contract import InputLimits
from tts_trainer.data.check.findings import POLICY
from tts_trainer.data.guard import check_batch
from tts_trainer.errors import ConfigError, DataError

GOOD = sound("x")
IPA = "həlˈoʊ ðˈɛɹ."


def with_clip(folder, text="Hello there.", speaker="anna", **clip):
    write_clip(folder / "wavs/x.wav", **clip)
    return simple_corpus(folder, extra=[f"wavs/x.wav|{speaker}|{text}"])


def loaded(corpus, name):
    (batch,) = (
        clips.batch([index])
        for clips in (corpus.train, corpus.validation)
        for index in range(len(clips))
        if Path(clips.name(index)).name == name
    )
    check_batch(batch, symbol_count=len(corpus.tokenizer.symbols), speaker_count=len(corpus.speakers))
    return batch


def test_a_clean_corpus_has_no_findings_and_its_samples_arrive_unchanged(tmp_path):
    manifest = with_clip(tmp_path, wave=(GOOD * 30000).astype("int16"))
    result = survey(manifest)
    assert (found(result), result.refusals, len(result.utterances)) == (set(), [], 7)
    assert np.array_equal(loaded(prepare(manifest), "x.wav").waves[0], (GOOD * 30000).astype("int16") / 32768)


@pytest.mark.parametrize(
    ("code", "wave", "expected"),
    [
        ("downmixed", np.stack([GOOD, GOOD / 2], 1), 0.75 * GOOD),
        ("dead_channel", np.stack([0 * GOOD, GOOD], 1), GOOD),
        ("channels_cancel", np.stack([GOOD, -0.95 * GOOD], 1), GOOD),
        ("wrong_scale", GOOD * 32768, GOOD),
        ("wrong_scale", GOOD * 2**31, GOOD),
        ("out_of_range", GOOD * 1.2 / np.abs(GOOD).max(), GOOD / np.abs(GOOD).max()),
        ("offset", GOOD + 0.3, GOOD - GOOD.mean()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reports_13_and_14_repairs_give_back_the_sound(tmp_path, code, wave, expected):
    manifest = with_clip(tmp_path, wave=wave, subtype="FLOAT")
    assert found(survey(manifest)) == {code}
    np.testing.assert_allclose(loaded(prepare(manifest), "x.wav").waves[0], expected, atol=1e-4)


def test_another_rate_keeps_its_length(tmp_path):
    manifest = with_clip(tmp_path, rate=44_100)
    assert found(survey(manifest)) == {"resampled"}
    assert loaded(prepare(manifest), "x.wav").sample_lengths.tolist() == [RATE]


@pytest.mark.parametrize(
    ("code", "wave"),
    [
        ("clipped", np.clip(GOOD * 8, -1, 1)),
        ("clipped", np.clip(GOOD * 8, -1, 1) / 2),
        ("band_limited", soxr.resample(sound("x", rate=8000), 8000, RATE)),
        ("very_quiet", GOOD / 100),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubtful_audio_is_kept_with_a_warning(tmp_path, code, wave):
    result = survey(with_clip(tmp_path, wave=wave))
    assert (found(result, "x.wav") - {"uneven_level"}, len(result.utterances)) == ({code}, 7)


def test_reports_5_and_18_every_fault_is_found_at_once_with_its_line(tmp_path):
    wavs = tmp_path / "wavs"
    waves = {"empty_audio": GOOD[:0], "non_finite_audio": np.append(GOOD, np.nan), "silent_audio": GOOD * 0}
    for name, wave in (waves | {"too_short": GOOD[:800], "too_long": np.tile(GOOD, 31)}).items():
        write_clip(wavs / f"{name}.wav", wave=wave, subtype="FLOAT")
    write(wavs / "unreadable_audio.wav", "<html>Not found</html>")
    os.truncate(write_clip(wavs / "truncated_audio.wav"), 20_000)
    texts = {"empty_text": "", "nothing_to_pronounce": "...?", "phonemes_as_text": f"We say {IPA}"}
    texts |= {"more_tokens_than_frames": "far too many words " * 9, "damaged_text": "Caf\ufffd.", "no_speaker": "Hi."}
    for name in texts:
        write_clip(wavs / f"{name}.wav")
    write_clip(wavs / "duplicate_audio.flac", wave=np.frombuffer(write_clip(wavs / "c0.wav").read_bytes()[44:], "<i2"))
    codes = sorted([path.stem for path in wavs.iterdir() if path.stem != "c0"] + ["missing_audio"])
    lines = [f"wavs/{code}|{'' if code == 'no_speaker' else 'ben'}|{texts.get(code, 'Hello.')}" for code in codes]

    result = survey(simple_corpus(tmp_path, extra=lines))

    findings = sorted((f.line, f.code, f.action, Path(f.audio).stem) for f in result.findings if f.row)
    assert findings == [(line, code, "excluded", code) for line, code in enumerate(codes, 7)]
    assert len(result.utterances) == 6


def test_a_row_with_bad_audio_has_its_text_checked_too(tmp_path):
    assert found(survey(with_clip(tmp_path, "?!", wave=GOOD * 0))) == {"silent_audio", "nothing_to_pronounce"}


def test_an_hour_long_recording_is_refused_from_its_header(tmp_path):
    size = 3600 * 48_000 * 4
    manifest = simple_corpus(tmp_path, extra=["wavs/x.wav|anna|A whole book."])
    header = struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 2, 48_000, 192_000, 4, 16, b"data", size
    )
    (tmp_path / "wavs/x.wav").write_bytes(header)
    os.truncate(tmp_path / "wavs/x.wav", size + 44)
    start = time.process_time()
    (finding,) = (finding for finding in survey(manifest).findings if finding.row)
    assert time.process_time() - start < 0.5
    assert (finding.code, "60 minutes" in finding.cause, "Split it" in finding.fix) == ("too_long", True, True)


@pytest.mark.parametrize("min_frames", [64, 160])
def test_reports_16_and_17_a_single_word_is_padded_rather_than_dropped(tmp_path, min_frames):
    limits = replace(LIMITS, min_frames=min_frames)
    manifest = with_clip(tmp_path, "Yes.", seconds=0.3, subtype="PCM_32")
    assert found(survey(manifest, limits), "x.wav") == {"padded"}
    batch = loaded(prepare(manifest, limits), "x.wav")
    assert batch.sample_lengths.tolist() == [min_frames * 128] == [batch.waves.shape[1]]
    assert batch.waves[0, :4800].any()
    assert not batch.waves[0, 4800:].any()


def test_tokens_are_counted_with_their_blanks(tmp_path):
    limits, text = InputLimits(22_050, 256, True), text_settings(frontend="characters", convention="blanks")
    assert "more_tokens_than_frames" in found(survey(with_clip(tmp_path, "a" * 43), limits, text), "x.wav")
    assert "more_tokens_than_frames" not in found(survey(with_clip(tmp_path, "a" * 42), limits, text), "x.wav")


def test_a_tightly_cut_word_gets_a_frame_for_each_token(tmp_path):
    batch = loaded(prepare(with_clip(tmp_path, "six", seconds=0.14), InputLimits(8000, 128, True)), "x.wav")
    assert batch.sample_lengths.item() // 128 == batch.token_lengths.item() == 13


def test_tokens_beyond_the_models_positions(tmp_path):
    limits, text = replace(LIMITS, max_tokens=512), text_settings(frontend="characters", convention="boundaries")
    assert "too_many_tokens" in found(survey(with_clip(tmp_path, "a" * 511, seconds=9), limits, text))
    assert "too_many_tokens" not in found(survey(with_clip(tmp_path, "a" * 510, seconds=9), limits, text))


def test_reports_6_and_10_a_base_table_keeps_its_rows_and_grows(tmp_path):
    text = text_settings(frontend="characters")
    base = prepare(simple_corpus(tmp_path), text=text).tokenizer
    base = replace(base, symbols=base.symbols[:4] + base.symbols[:3:-1])
    corpus = prepare(with_clip(tmp_path, "yes (nõ) $"), text=text, base=base, report_dir=tmp_path / "out")
    assert corpus.tokenizer.symbols == (*base.symbols, "(", ")", "\u0303")
    assert "".join(corpus.tokenizer.symbols[t] for t in loaded(corpus, "x.wav").tokens[0, 2:-1:2]) == "yes (no\u0303) "
    report = json.loads((tmp_path / "out/corpus_report.json").read_text(encoding="utf-8"))
    codes = [finding["code"] for finding in report["findings"] if finding["line"] == 7]
    assert (codes.count("new_symbol"), codes.count("reserved_symbol")) == (3, 1)
    example = f"{tmp_path / 'metadata.csv'}:7"
    assert {"symbol": "\u0303", "code_point": "U+0303", "count": 1, "example": example} in report["symbols"]


@pytest.mark.parametrize(("frontend", "text"), [("espeak", "mein neues bike"), ("phonemes", "maɪn (en)bˈaɪk(de)")])
def test_language_flags_never_become_phonemes(tmp_path, frontend, text):
    write_clip(tmp_path / "x.wav")
    result = survey(write(tmp_path / "list.txt", f"x|{text}"), text=text_settings(frontend=frontend, language="de"))
    assert found(result) == {"language_switch"}
    assert result.utterances[0].sentences[0].endswith(" bˈaɪk")


def test_phonemes_and_text_are_told_apart_both_ways(tmp_path):
    write_clip(tmp_path / "x.wav")
    phonemes, words = write(tmp_path / "a.cleaned", f"x|{IPA}"), write(tmp_path / "b.txt", "x|hello there.")
    result = survey(phonemes)
    assert result.utterances[0].sentences == [IPA] == survey(words).utterances[0].sentences
    assert "phoneme_list" in {finding.code for finding in result.findings}
    with pytest.raises(DataError, match=r"phonemes_as_text.*text.frontend=phonemes"):
        prepare(phonemes, text=text_settings(frontend="characters"))
    with pytest.raises(DataError, match=r"text_as_phonemes.*text.frontend=espeak"):
        prepare(words, text=text_settings(frontend="phonemes"))


def test_revision_1_warns_of_a_row_marked_with_another_language(tmp_path):
    for name in "ab":
        write_clip(tmp_path / f"{name}.wav")
    path = write(tmp_path / "x.list", "a.wav|anna|EN|Hello there.\nb.wav|anna|JP|Konnichiwa, san.")
    result = survey(path, text=text_settings(revision=1))
    assert [(f.code, f.line) for f in result.findings if f.code == "other_language"] == [("other_language", 2)]


def test_swapped_transcripts_stand_out(tmp_path):
    write_clip(tmp_path / "wavs/long.wav", 4)
    write_clip(tmp_path / "wavs/short.wav", 1)
    swapped = [
        "wavs/long.wav|anna|Hello there.",
        "wavs/short.wav|anna|This one takes a good while longer to say aloud.",
    ]
    result = survey(simple_corpus(tmp_path, clips=12, extra=swapped))
    assert {f.line for f in result.findings if f.code == "speaking_rate"} == {13, 14}


@pytest.mark.parametrize("names", [("1", "2", "3"), ("0", "7", "225"), ("001", "002", "010"), ("2", "10", "anna")])
def test_reports_21_and_22_any_speaker_ids_become_rows_of_the_table(tmp_path, names):
    corpus = prepare(simple_corpus(tmp_path, speakers=names))
    assert corpus.speakers == names
    assert [loaded(corpus, f"c{index}.wav").speakers.item() for index in range(6)] == [0, 1, 2, 0, 1, 2]


def test_ids_that_were_saved_as_floats_are_still_speakers(tmp_path):
    assert survey(simple_corpus(tmp_path, speakers=("1.0", "2.0"))).speakers == ("1", "2")


def test_no_speaker_column_and_a_single_clip(tmp_path):
    write_clip(tmp_path / "a.wav")
    corpus = prepare(write(tmp_path / "list.txt", "a.wav|Hello."))
    assert (corpus.speakers, len(corpus.train), len(corpus.validation)) == (("default",), 1, 0)


def test_a_base_voices_speakers_keep_their_rows(tmp_path, caplog):
    caplog.set_level("INFO")
    corpus = prepare(simple_corpus(tmp_path), base_speakers=("zoe", "ben"))
    assert corpus.speakers == ("zoe", "ben", "anna")
    assert loaded(corpus, "c0.wav").speakers.item() == 2
    assert "'zoe' have no clips here, and will drift" in caplog.text
    assert "'anna' has only 3.0 s" in caplog.text


def test_several_speakers_under_a_single_speaker_recipe(tmp_path):
    limits = replace(LIMITS, multi_speaker=False)
    with pytest.raises(DataError, match=r"2 speakers.*multi-speaker recipe.*data.speakers=\[anna\]"):
        prepare(simple_corpus(tmp_path), limits)
    assert prepare(tmp_path, limits, speakers=["ben"], base_speakers=["zoe"]).speakers == ("ben",)
    with pytest.raises(ConfigError, match="Did you mean 'anna'"):
        prepare(tmp_path, limits, speakers=["ana"])


def test_speakers_spelt_in_two_ways(tmp_path):
    result = survey(simple_corpus(tmp_path, speakers=("anna", "anna", "Anna ", "01", "1")))
    assert result.speakers == ("01", "1", "anna")
    assert {"speaker_spelling", "similar_speakers"} <= {finding.code for finding in result.findings}


def test_long_clips_are_kept_and_a_large_loss_is_refused(tmp_path):
    assert len(survey(simple_corpus(tmp_path, clips=3, seconds=15)).utterances) == 3
    manifest = simple_corpus(tmp_path, clips=19, extra=["wavs/gone.wav|anna|Hello."])
    assert survey(manifest).refusals == []
    with pytest.raises(DataError, match=r"1 of 20 rows \(5.0%\) are excluded \(1 missing_audio\).*max_excluded=0.05"):
        prepare(manifest, max_excluded=0.04)


def test_a_speaker_must_not_vanish(tmp_path):
    manifest = with_clip(tmp_path, speaker="zoe", wave=GOOD * 0)
    with pytest.raises(DataError, match=r"'zoe'.*data.without_speakers=\[zoe\]"):
        prepare(manifest, max_excluded=1)
    assert prepare(manifest, without_speakers=["zoe"]).speakers == ("anna", "ben")


def test_ones_own_validation_list_never_overlaps_training(tmp_path):
    manifest = simple_corpus(tmp_path)
    write_clip(tmp_path / "wavs/new.wav")
    write(tmp_path / "val.txt", f"wavs/new.wav|ben|{TEXTS[0]}\nwavs/c2.wav|anna|{TEXTS[2]}")
    corpus = prepare(manifest, validation_path=tmp_path / "val.txt")
    assert {Path(corpus.validation.name(index)).name for index in range(2)} == {"new.wav", "c2.wav"}
    assert sorted(Path(corpus.train.name(index)).stem for index in range(len(corpus.train))) == [
        "c0",
        "c1",
        "c3",
        "c4",
        "c5",
    ]
    assert found(survey(manifest, validation_path=tmp_path / "val.txt"), "c2.wav") >= {"validation_overlap"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "is empty"), ("gone.wav|anna|Hello.", "validation list is excluded"), ("new.wav|zoe|Hello.", "'zoe'")],
)
def test_a_useless_validation_list_is_refused(tmp_path, content, cause):
    write_clip(tmp_path / "new.wav")
    with pytest.raises(DataError, match=cause):
        prepare(simple_corpus(tmp_path), validation_path=write(tmp_path / "val.txt", content), max_excluded=1)


def test_several_corpora(tmp_path):
    simple_corpus(tmp_path / "first")
    for name in ("zoe", "max"):
        write_clip(tmp_path / name / "1.wav")
        write(tmp_path / name / "1.txt", "Hello.")
    result = survey([tmp_path / name for name in ("first", "zoe", "max")])
    assert (result.speakers, len(result.utterances)) == (("anna", "ben", "max", "zoe"), 8)
    assert len(survey([tmp_path / "none", tmp_path / "first", tmp_path / "neither"]).refusals) == 2


@pytest.mark.parametrize("layout", ["kaldi", "nemo"])
def test_segments_are_cut_from_their_recording(tmp_path, layout):
    wave = sound("take", 40)
    write_clip(tmp_path / "take.wav", wave=wave)
    spans = [(1, 2), (38.5, 40.02), (39, 45)]
    if layout == "kaldi":
        write(tmp_path / "wav.scp", "take take.wav")
        write(tmp_path / "segments", "".join(f"u{start} take {start} {end}\n" for start, end in spans))
        write(tmp_path / "text", "".join(f"u{start} Hello.\n" for start, _ in spans))
    else:
        rows = [{"audio_filepath": "take.wav", "offset": a, "duration": b - a, "text": "Hello."} for a, b in spans]
        write(tmp_path / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert [(f.code, f.line) for f in survey(tmp_path).findings if f.action == "excluded"] == [("bad_segment", 3)]
    batch = loaded(prepare(tmp_path, max_excluded=1), "take.wav from 1 s")
    np.testing.assert_allclose(batch.waves[0], wave[RATE : 2 * RATE], atol=1e-4)


@pytest.mark.parametrize(("target", "rms"), [(-23, 10 ** (-23 / 20)), (-1, GOOD.std() / np.abs(GOOD).max())])
def test_loudness_is_reached_as_far_as_the_peak_allows(tmp_path, target, rms):
    manifest = with_clip(tmp_path, wave=GOOD / 200, subtype="PCM_24")
    waves = loaded(prepare(manifest, loudness=target), "x.wav").waves
    assert waves.square().mean().sqrt().item() == pytest.approx(rms, rel=1e-3)


@pytest.mark.parametrize(
    "change", [{"max_excluded": 5}, {"workers": -1}, {"loudness": 23}, {"encoding": "ansii"}, {"max_seconds": 3600}]
)
def test_settings_out_of_range(change):
    with pytest.raises(ConfigError, match=f"data.{next(iter(change))}="):
        data_settings(**change)


def test_the_docs_list_every_code():
    page = (ROOT / "docs/checking.md").read_text(encoding="utf-8")
    assert [code for code in POLICY if f"`{code}`" not in page] == []
