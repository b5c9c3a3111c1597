"""Faults that a voice would learn, planted in synthetic speech."""

import base64
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from tests.audio.media import chords
from tests.data_layer.corpora import LIMITS, data_settings, prepare, survey, text_settings, write, write_clip
from tests.speech import synthetic
from tests.support import command
from tts_trainer import load_config, load_corpus
from tts_trainer.audio.levels import measure_levels
from tts_trainer.data.corpus import CorpusRequest
from tts_trainer.data.record import CorpusRecord
from tts_trainer.data.report.files import write_reports
from tts_trainer.evaluation.strangers import find_strangers
from tts_trainer.text import espeak

RATE = espeak.SAMPLE_RATE
NATIVE = replace(LIMITS, sample_rate=RATE)
TEXTS = [
    f"Take the {thing} back to the kitchen, and put it on top." for thing in ["cup", "pot", "kettle", "plate", "fork"]
]
TEXTS += [text.replace("kitchen", "attic") for text in TEXTS]


def speech(index, voice="en-us", pitch=50):
    wave = synthetic(TEXTS[index], voice, words_per_minute=160, pitch=pitch)
    loud = np.flatnonzero(np.abs(wave) > 0.01)
    return 0.5 * wave[loud[0] : loud[-1]]


def noise(samples, decibels):
    return np.random.default_rng(0).normal(0, 10 ** (decibels / 20), samples).astype("float32")


def corpus_of(folder, waves):
    for index, wave in enumerate(waves):
        write_clip(folder / f"{index}.wav", rate=RATE, wave=wave)
    return write(folder / "metadata.csv", "".join(f"{index}.wav|{TEXTS[index]}\n" for index in range(len(waves))))


def warnings(result):
    rows = [finding for finding in result.findings if finding.row and finding.action == "warned"]
    return {(Path(finding.audio).stem, finding.code) for finding in rows if finding.code != "band_limited"}


def waves_of(corpus):
    batches = [clips.batch([index]) for clips in (corpus.train, corpus.validation) for index in range(len(clips))]
    return {Path(batch.clips[0]).stem: batch.waves[0].numpy() for batch in batches}


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    waves = [speech(index) for index in range(7)]
    waves[1] = waves[1] + noise(len(waves[1]), -45)
    waves[2] = np.concatenate([noise(3 * RATE, -75), waves[2], noise(2 * RATE, -75)])
    waves[2][RATE : RATE + 50] = 0.3  # a click is not speech
    waves[3] = waves[3] / 8
    return corpus_of(tmp_path_factory.mktemp("spoilt"), waves)


@pytest.mark.parametrize("decibels", [-60, -40])
def test_the_noise_under_speech_is_measured_within_3_db(decibels):
    wave = speech(0)
    in_band = decibels + 10 * np.log10((8000 - 500) / (RATE / 2))
    assert measure_levels(wave + noise(len(wave), decibels), RATE).noise == pytest.approx(in_band, abs=3)


def test_hiss_silent_edges_and_a_quiet_clip_are_found_and_nothing_else(spoilt):
    assert warnings(survey(spoilt, NATIVE)) == {("1", "noisy"), ("2", "edge_silence"), ("3", "uneven_level")}
    assert warnings(survey(spoilt, NATIVE, trim_silence=0.2, loudness=-26)) == {("1", "noisy")}


def test_music_is_excluded_and_hum_hiss_and_a_gated_hum_are_not(tmp_path):
    waves = [speech(index) for index in range(5)]
    time = np.arange(10 * RATE) / RATE
    hum = sum(0.01 / number * np.sin(2 * np.pi * 50 * number * time) for number in range(1, 20))
    for index, behind in enumerate([0.2 * waves[0].std() * chords(10, RATE), hum, noise(10 * RATE, -40), hum]):
        waves[index] = waves[index] + behind[: len(waves[index])]
    waves[3] = np.pad(waves[3], RATE)
    waves[4] = (waves[4] + hum[: len(waves[4])]) * 10 ** (0.3 * np.sin(1.5 * time[: len(waves[4])]) - 0.3)
    manifest = corpus_of(tmp_path, waves)
    for keys, expected in [({}, [1]), ({"denoise": True}, [1]), ({"keep_music": True}, [])]:
        findings = survey(manifest, NATIVE, **keys).findings
        assert [(one.line, one.code) for one in findings if one.action == "excluded"] == [
            (line, "music") for line in expected
        ]


def test_a_room_is_reported_and_noise_is_not_taken_for_one(tmp_path):
    tail = noise(RATE // 2, 0) * np.logspace(0, -3, RATE // 2)  # 60 dB in half a second
    room = np.concatenate([[0.7], 0.5 * tail / np.linalg.norm(tail)])
    dry = [speech(index) for index in range(4)]
    corpora = {
        "dry": dry,
        "noisy": [wave + noise(len(wave), -40) for wave in dry],
        "room": [fftconvolve(wave, room) for wave in dry],
    }
    for name, waves in corpora.items():
        codes = {finding.code for finding in survey(corpus_of(tmp_path / name, waves), NATIVE).findings}
        assert ("reverberant" in codes, "music" in codes) == (name == "room", False)


def test_only_the_noisy_clip_is_denoised_and_only_in_the_cache(spoilt, tmp_path):
    before, keys = (spoilt.parent / "1.wav").read_bytes(), {"cache_dir": tmp_path}
    plain, denoised = (waves_of(prepare(spoilt, NATIVE, denoise=choice, **keys)) for choice in (False, True))
    assert [name for name in plain if not np.array_equal(plain[name], denoised[name])] == ["1"]
    ours, theirs = (waves["1"][: 100 * 512].reshape(100, -1).std(axis=1) for waves in (denoised, plain))
    assert ours.min() < theirs.min() / 3 < theirs.max() * 0.6 < ours.max()
    assert np.corrcoef(denoised["1"], plain["1"])[0, 1] > 0.95
    findings = survey(spoilt, NATIVE, denoise=True, **keys).findings
    assert [(one.line, one.code) for one in findings if one.code in ("noisy", "denoised")] == [(2, "denoised")]
    assert (spoilt.parent / "1.wav").read_bytes() == before


def test_padding_is_not_taken_for_the_noise_to_remove(tmp_path):
    wave = speech(0)
    manifest = corpus_of(tmp_path, [np.pad(wave + noise(len(wave), -45), RATE // 2)])
    codes = {finding.code for finding in survey(manifest, NATIVE, denoise=True).findings}
    assert codes & {"noisy", "denoised"} == {"denoised"}


def test_trimming_keeps_all_the_speech_and_the_margin(spoilt):
    before = (spoilt.parent / "2.wav").read_bytes()
    corpus, spoken = prepare(spoilt, NATIVE, trim_silence=0.2), speech(2)
    wave = waves_of(corpus)["2"]
    assert np.flatnonzero(np.abs(wave) > 0.005)[0] / RATE == pytest.approx(0.2, abs=0.05)
    assert (len(wave) - len(spoken)) / RATE == pytest.approx(0.4, abs=0.1)
    assert np.square(wave).sum() == pytest.approx(np.square(spoken).sum(), rel=0.05)
    assert corpus.fingerprint != prepare(spoilt, NATIVE).fingerprint
    assert (spoilt.parent / "2.wav").read_bytes() == before


def test_the_report_gives_a_trimmed_clips_length_in_its_recording(spoilt, tmp_path):
    write_reports(survey(spoilt, NATIVE, trim_silence=0.2), tmp_path / "report.json")
    for row in json.loads((tmp_path / "report.json").read_bytes())["utterances"]:
        assert row["seconds"] == pytest.approx(soundfile.info(row["audio"]).duration, abs=1e-3)


def test_a_new_run_trims_levels_and_denoises(spoilt):
    keys = [f"data.path={spoilt}", "size=tiny", "audio=22khz", "text.frontend=characters"]
    waves = waves_of(load_corpus(load_config("vits_ms", keys)).corpus)
    assert np.flatnonzero(np.abs(waves["2"]) > 0.005)[0] / RATE == pytest.approx(0.3, abs=0.05)
    assert measure_levels(waves["1"], RATE).above_noise > 35
    assert 20 * np.log10(waves["3"].std() / waves["0"].std()) == pytest.approx(0, abs=1.5)


def test_levelling_ignores_silence_except_in_a_run_that_began_by_counting_it(spoilt):
    def energies(revision):
        data, record = data_settings(spoilt, loudness=-30), CorpusRecord(revision=revision)
        waves = waves_of(CorpusRequest(data, text_settings(), NATIVE, record=record.pack()).open())
        return {name: 10 * np.log10(np.square(waves[name]).sum() / np.square(waves["0"]).sum()) for name in "23"}

    assert energies(2) == pytest.approx({"2": 0, "3": 0}, abs=1)
    assert energies(1)["2"] > 3


def test_excluded_clips_get_a_player(tmp_path):
    manifest = corpus_of(tmp_path, [speech(0), speech(1), np.tile(speech(2), 12)])
    write(manifest, manifest.read_text().replace(TEXTS[1], "...") + "gone.wav|Hello.\n")
    page = write_reports(survey(manifest, NATIVE), tmp_path / "report.json").read_text(encoding="utf-8")
    sources = re.findall(r'base64,([^"]+)', page.partition("Excluded clips")[2])
    lengths = sorted(soundfile.info(io.BytesIO(base64.b64decode(source))).duration for source in sources)
    assert lengths == pytest.approx([len(speech(1)) / RATE, 15], abs=0.05)


def test_the_clips_that_stray_from_their_speaker_head_the_report(tmp_path):
    manifest = corpus_of(tmp_path, [*(speech(index) for index in range(9)), speech(9)[: RATE // 2]])
    result, draws = survey(manifest, NATIVE), np.random.default_rng(0)
    usual, other = np.eye(64)[:2]
    vectors = (usual + {2: 0.8, 5: 2}.get(index, 0) * other + draws.normal(0, 0.03, 64) for index in range(9))
    find_strangers(result, lambda wave, rate: (vector := next(vectors)) / np.linalg.norm(vector))
    assert [(one.code, one.line) for one in result.findings if one.code == "other_voice"] == [
        (one.code, one.line) for one in result.findings[:2]
    ]
    assert [one.line for one in result.findings[:2]] == [6, 3]
    page = write_reports(result, tmp_path / "report.json").read_text(encoding="utf-8")
    assert re.findall(r">(\d)\.wav", page.partition("Clips to listen to")[2])[:2] == ["5", "2"]


@pytest.mark.download
def test_the_command_hears_another_voice(tmp_path):
    manifest = corpus_of(tmp_path, [*(speech(index) for index in range(8)), speech(8, "en-us+f3", 80)])
    listening = ["listen=true", "recognizer=null", f"report={tmp_path}/out/r.json"]
    assert command("check", "recipe=vits", "size=tiny", f"data.path={manifest}", *listening) == 0
    findings = json.loads((tmp_path / "out/r.json").read_text(encoding="utf-8"))["findings"]
    assert [finding["line"] for finding in findings if finding["code"] == "other_voice"] == [9]
