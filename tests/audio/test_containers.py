import sys

import numpy as np
import pytest

from tests.audio.media import write_media
from tts_trainer.audio.containers import Container
from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.cli import main
from tts_trainer.errors import DataError

RATE = 24_000


def sweep(seconds=2.0):
    """Unlike a tone, it matches itself at one shift only."""
    times = np.arange(int(RATE * seconds)) / RATE
    return 0.3 * np.sin(2 * np.pi * (200 + 150 * times) * times)


@pytest.mark.parametrize(
    ("name", "codec", "video"), [("a.m4a", "aac", False), ("a.MP4", "aac", True), ("a.webm", "libopus", False)]
)
def test_a_clip_is_read_without_the_encoders_delay(tmp_path, name, codec, video):
    wave = read_audio(write_media(tmp_path / name, np.stack([sweep()] * 2, 1), RATE, codec, video), RATE)
    assert 0 <= len(wave) - len(sweep()) < 2048
    assert np.corrcoef(wave[: len(sweep())], sweep())[0, 1] > 0.99


def test_stretches_come_to_the_sample_across_blocks(tmp_path):
    write_audio(tmp_path / "a.flac", sweep(14), RATE)
    spans = [(0.5, 1), (1, 4.5), (4, 4.25), (13, 15)]
    for (start, end), samples in zip(spans, Container(tmp_path / "a.flac").waves(spans, RATE), strict=True):
        np.testing.assert_allclose(samples, sweep(14)[int(start * RATE) : int(end * RATE)], atol=1e-4)


@pytest.mark.parametrize(("options", "cause"), [(None, "cannot be read"), ({"movflags": "faststart"}, "damaged|holds")])
def test_half_a_file_is_refused(tmp_path, options, cause):
    path = write_media(tmp_path / "a.m4a", sweep(), RATE, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=cause):
        read_audio(path, RATE)


def test_a_playlist_reaches_no_other_file(tmp_path):
    write_media(tmp_path / "other.m4a", sweep(), RATE)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.m4a\n")
    with pytest.raises(DataError, match="cannot be read"):
        read_audio(tmp_path / "a.m4a", RATE)


def test_without_pyav_the_message_names_the_extra(tmp_path, monkeypatch):
    write_media(tmp_path / "a.m4a", sweep(), RATE)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(DataError, match=r"\.\[prepare\]"):
        read_audio(tmp_path / "a.m4a", RATE)


def test_check_accepts_a_corpus_of_m4a_clips(spoken_corpus, tmp_path, capsys):
    for clip in spoken_corpus.glob("clip1*.wav"):
        write_media(tmp_path / f"{clip.stem}.m4a", read_audio(clip, RATE), RATE)
    rows = [row for row in (spoken_corpus / "metadata.csv").read_text().splitlines(True) if row.startswith("clip1")]
    (tmp_path / "metadata.csv").write_text("".join(rows).replace(".wav", ".m4a"))
    main(["check", "recipe=vits_ms", "size=tiny", f"data.path={tmp_path}", "data.max_excluded=0"])
    assert "ready to train on" in capsys.readouterr().out
