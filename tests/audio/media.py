"""Files as phones and cameras write them."""

import av
import numpy as np


def write_media(path, samples, rate, codec="aac", video=False, options=None):
    """`samples` is [samples] or [samples, 2]."""
    planes = np.ascontiguousarray(np.atleast_2d(samples.T), np.float32)
    layout = "mono" if len(planes) == 1 else "stereo"
    with av.open(path, "w", options=options) as file:
        picture = file.add_stream("mpeg4", 1, width=16, height=16) if video else None
        track = file.add_stream(codec, rate, layout=layout, bit_rate=64_000)
        if picture:
            file.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.rate, frame.pts = rate, 0
        file.mux([*track.encode(frame), *track.encode(None)])
    return path


def chords(seconds, rate):
    """Plucked chords, two a second, with an RMS of 1."""
    rng, time = np.random.default_rng(0), np.arange(rate // 2) / rate
    roots = rng.choice([0, 2, 4, 5, 7, 9], round(2 * seconds))
    partials = 110 * 2 ** ((roots[:, None] + [0, 12, 16, 19]) / 12)[..., None] * np.arange(1, 6)
    wave = (np.sin(2 * np.pi * partials[..., None] * time).sum(axis=(1, 2)) * np.exp(-4 * time)).ravel()
    return wave / wave.std()
