import struct
import wave as stdlib_wave

import numpy as np
import pytest
import soundfile

from tts_trainer.audio.io import decode, open_audio, read_audio, write_audio
from tts_trainer.errors import DataError, UserError


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "subtype", "tolerance"),
    [
        *(("a.wav", subtype, 1e-4) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(("a.wav", subtype, 0.02) for subtype in ("PCM_U8", "ULAW", "ALAW")),
        ("a.flac", "PCM_24", 1e-4),
        ("a.ogg", "VORBIS", 0.05),
        ("a.mp3", "MPEG_LAYER_III", 0.05),
    ],
)
def test_every_sample_format_gives_the_same_wave(tmp_path, name, subtype, tolerance):
    soundfile.write(tmp_path / name, tone(16_000), 16_000, subtype)
    wave = read_audio(tmp_path / name, 16_000)
    assert wave.dtype == np.float32
    np.testing.assert_allclose(wave[800:-800], tone(16_000)[800:-800], atol=tolerance)


def test_stereo_at_another_rate_keeps_its_pitch_and_length(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([tone(44_100)] * 2, axis=1), 44_100)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 16_000)[200:-200], tone(16_000)[200:-200], atol=1e-3)


def test_resampling_a_full_scale_square_wave_stays_in_range(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sign(tone(44_100)), 44_100, "FLOAT")
    assert np.abs(read_audio(tmp_path / "a.wav", 22_050)).max() == 1


@pytest.mark.parametrize("size", [None, 0xFFFFFFFF, 0x7FFFFFFF, 2_000_000_000])
def test_extra_chunks_and_the_open_sizes_of_a_piped_wav(tmp_path, size):
    samples = (tone(8000) * 32768).astype("<i2").tobytes()
    body = b"WAVEJUNK\3\0\0\0abc\0fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16_000, 2, 16)
    body += b"LIST\4\0\0\0INFOdata" + struct.pack("<I", size or len(samples)) + samples
    body += b"" if size else b"id3 \4\0\0\0tags"
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", size or len(body)) + body)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 8000), tone(8000), atol=1e-4)


@pytest.mark.parametrize("riff_size", [0, 36])
def test_a_wav_whose_sizes_were_left_at_zero(tmp_path, riff_size):
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8], data[40:44] = struct.pack("<I", riff_size), bytes(4)
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 8000), tone(8000), atol=1e-4)
    (tmp_path / "a.wav").write_bytes(data[:44] + b"LIST\4\0\0\0INFO")
    with pytest.raises(DataError, match="no samples"):
        read_audio(tmp_path / "a.wav", 8000)


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32"])
def test_a_telephone_codec_gives_any_stretch(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000, subtype)
    whole = read_audio(tmp_path / "a.wav", 8000)
    assert np.corrcoef(whole[:8000], tone(8000))[0, 1] > 0.95
    with open_audio(str(tmp_path / "a.wav")) as file:
        for start in (4000, 100):
            np.testing.assert_allclose(decode(file, start, 500)[:, 0], whole[start : start + 500], atol=1e-2)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_a_file_that_was_cut_off_is_an_error(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 64_000), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DataError, match=r"its header gives|breaks off|no end"):
        read_audio(path, 16_000)


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), (b"", "no bytes"), (b"hello" * 99, "not WAV")])
def test_a_bad_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(DataError, match=rf"bad\.wav.*{cause}"):
        read_audio(tmp_path / "bad.wav", 16_000)


def test_written_wav_is_16_bit_and_does_not_wrap_around(tmp_path):
    write_audio(tmp_path / "new folder" / "é.wav", np.array([0, 0.5, 1.0, 1.5, -1.5], np.float32), 8000)
    with stdlib_wave.open(str(tmp_path / "new folder" / "é.wav")) as file:
        assert (file.getnchannels(), file.getsampwidth(), file.getframerate()) == (1, 2, 8000)
        assert struct.unpack("<5h", file.readframes(9)) == (0, 16384, 32767, 32767, -32768)


@pytest.mark.parametrize("suffix", ["FLAC", "ogg", "mp3"])
def test_the_suffix_chooses_the_format(tmp_path, suffix):
    write_audio(tmp_path / f"a.{suffix}", tone(22_050, 4), 22_050)
    assert soundfile.info(tmp_path / f"a.{suffix}").format == suffix.upper()
    assert len(read_audio(tmp_path / f"a.{suffix}", 22_050)) == 4 * 22_050


@pytest.mark.parametrize(
    ("name", "wave", "cause"),
    [("a.txt", [0.1], r"End it with \.wav"), ("a.wav", [np.nan], "NaN"), ("file/a.wav", [0.1], "Cannot write")],
)
def test_what_cannot_be_written_is_a_plain_error(tmp_path, name, wave, cause):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=cause):
        write_audio(tmp_path / name, np.array(wave), 8000)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
