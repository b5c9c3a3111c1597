"""The last check on the host. On a GPU these faults surface later and elsewhere, often as a cuDNN error."""

import torch
from torch import Tensor

from tts_trainer.contract import Batch
from tts_trainer.errors import DataError


def check_batch(batch: Batch, *, symbol_count: int, speaker_count: int) -> None:
    """Raise a DataError that names the clip. Call it before `batch.to(device)`."""
    batch = batch.host
    _check_shapes(batch)
    ids = "Ids are positions in the voice's table, counted from 0."
    lengths = "A length counts the entries before the padding."
    _check_range(batch, batch.speakers, 0, speaker_count - 1, "the speaker id", ids)
    _check_range(batch, batch.tokens, 0, symbol_count - 1, "the token id", ids)
    _check_range(batch, batch.token_lengths, 1, batch.tokens.shape[1], "the token length", lengths)
    _check_range(batch, batch.sample_lengths, 1, batch.waves.shape[1], "the sample length", lengths)
    _check_range(batch, batch.waves, -1, 1, "the sample", "Load audio with tts_trainer.audio.io.read_audio.")
    for name, values in batch.extras.items():
        if values.is_floating_point() and values.numel() and values.shape[:1] == (len(batch),):
            most = torch.finfo(values.dtype).max
            _check_range(batch, values, -most, most, f"in {name!r} the value", "It must be finite.")


def _check_shapes(batch: Batch) -> None:
    if not len(batch):
        raise DataError("The batch has no clips.")
    for name, axes in {"tokens": 2, "token_lengths": 1, "waves": 2, "sample_lengths": 1, "speakers": 1}.items():
        values: Tensor = getattr(batch, name)
        right_type = values.is_floating_point() if name == "waves" else values.dtype == torch.int64
        if values.ndim != axes or len(values) != len(batch) or not values.numel() or not right_type:
            raise DataError(
                f"The batch of {batch.clips[0]} has {name} of shape {list(values.shape)} and type {values.dtype}. "
                f"They must be {'floats' if name == 'waves' else 'int64'} of shape "
                f"[{len(batch)}{', length' if axes == 2 else ''}]."
            )


def _check_range(batch: Batch, values: Tensor, low: float, high: float, what: str, advice: str) -> None:
    least, most = torch.aminmax(values)
    if low <= least.item() and most.item() <= high:  # false for NaN
        return
    place = (~((values >= low) & (values <= high))).nonzero()[0].tolist()
    raise DataError(
        f"The clip {batch.clips[place[0]]} has {what} {values[tuple(place)].item():g}, "
        f"outside {low:g} to {high:g}. {advice}"
    )
