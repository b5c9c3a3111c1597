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
