"""Lhotse's manifests: supervisions beside their recordings, or cuts. Each supervision becomes a flat row."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tts_trainer.data.check.findings import Findings
from tts_trainer.data.manifests.columns import is_column_name, roles_by_name
from tts_trainer.data.manifests.decoding import json_items, read_lines
from tts_trainer.data.manifests.listing import Item, ReadOptions
from tts_trainer.errors import DataError

Object = dict[str, Any]

_KEEP_TIMES_AND_SOUND = ("Resample",)


def is_lhotse(item: Object) -> bool:
    names_no_file = "audio" not in roles_by_name([key for key in item if key not in ("id", "recording")])
    shapes = ({"recording_id", "start"}, {"sources", "sampling_rate"}, {"supervisions"}, {"tracks"})
    return names_no_file and any(item.keys() >= shape for shape in shapes)


def companion(path: Path, own: str, other: str) -> Path | None:
    """Returns the manifest of the `other` kind that is named like this one, gzipped or not."""
    name = path.name.replace(own, other).removesuffix(".gz")
    twins = (path.with_name(name + suffix) for suffix in (".gz", "") if own in path.name)
    return next(filter(Path.is_file, twins), None)


def flatten(path: Path, items: Iterable[Item], options: ReadOptions, findings: Findings) -> Iterator[Item]:
    """Without a manifest of recordings, a supervision's recording id is taken for the name of its file."""
    recordings, mixed = _recordings(path, options, findings), []
    for line, item in items:
        if isinstance(item, str):
            yield line, item
            continue
        if "sources" in item:
            raise DataError(f"{path} lists recordings without their words. Give the supervisions or the cuts.")
        try:
            for supervision, recording, start in _supervisions(item, recordings):
                source, is_mixed = _source(supervision, recording)
                mixed += [line] * is_mixed
                yield line, _row(supervision, recording, source, start)
        except _Unusable as fault:
            yield line, str(fault)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            yield line, f"It is not a whole supervision or cut ({type(error).__name__}: {error})."
    if mixed:
        cause = f"{len(mixed):,} supervisions name some of a file's channels, and get the mix of them all."
        findings.general("mixed_channels", cause, str(path), mixed[0])


class _Unusable(Exception):
    pass


def _recordings(path: Path, options: ReadOptions, findings: Findings) -> dict[str, Object] | None:
    if not (twin := companion(path, "supervisions", "recordings")):
        return None
    items = json_items(twin, read_lines(twin, options, findings)) or ()
    return {str(item.get("id")): item for _, item in items if isinstance(item, dict)}


def _supervisions(item: Object, recordings: dict[str, Object] | None) -> Iterator[tuple[Object, Object, float]]:
    """Yields each supervision with its recording, and its start there."""
    if "recording_id" in item:
        name = str(item["recording_id"])
        if recordings is not None and name not in recordings:
            raise _Unusable(f"The manifest of recordings has no {name!r}.")
        by_name = {"sources": [{"type": "file", "source": name}]}
        yield item, recordings[name] if recordings else by_name, float(item["start"])
    elif "recording" not in item:
        raise _Unusable(f"It is a {item.get('type', 'cut')} without one recording. Use the cuts from before mixing.")
    elif not item["supervisions"]:
        raise _Unusable("The cut has no supervision.")
    else:  # within a cut, times count from the cut's start
        for supervision in item["supervisions"]:
            yield supervision, item["recording"], float(item["start"]) + float(supervision["start"])


def _source(supervision: Object, recording: Object) -> tuple[str, bool]:
    """Returns the file that has the supervision's channel, and whether it has others too."""
    if changes := [
        one["name"] for one in recording.get("transforms") or () if one["name"] not in _KEEP_TIMES_AND_SOUND
    ]:
        raise _Unusable(f"Its recording is augmented with {changes[0]}. Use the manifests from before augmentation.")
    channel = supervision.get("channel", 0)
    wanted = set(channel if isinstance(channel, list) else [channel])
    source = next((one for one in recording["sources"] if wanted & set(one.get("channels", wanted))), None)
    if source is None:
        raise _Unusable(f"Its recording has no channel {channel}.")
    if source["type"] == "shar":
        raise _Unusable("Its audio belongs in a recording.*.tar beside this file, and there is none.")
    if source["type"] != "file":
        raise _Unusable(f"Its audio is a {source['type']}, which is never run or fetched. Write it to a file.")
    return str(source["source"]), not wanted.issuperset(source.get("channels", ()))


def _row(supervision: Object, recording: Object, source: str, start: float) -> Object:
    custom, duration = supervision.get("custom") or {}, float(supervision["duration"])
    row = {"audio": source, "text": supervision.get("text") or ""}
    row |= {key: supervision[key] for key in ("speaker", "language", "gender") if key in supervision}
    if start or abs(duration - recording.get("duration", 0)) > 1e-3:
        row |= {"offset": round(start, 8), "duration": duration}
    return row | {key: value for key, value in custom.items() if key == "normalized_text" or not is_column_name(key)}
