#!/usr/bin/env python3
"""Count a training step's operations, its waits for the device, and a run's shapes. It needs no GPU.

Usage: scripts/benchmarks/count_step.py [--json FILE] [--family vits|styletts2] [--phase NAME] [OVERRIDE...]

README.md here defines the counts.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from counting.meta import META, CudaAutocast, Tally
from counting.objectives import SPEAKERS, SYMBOLS, meta_objective
from counting.shapes import MadeUpClips, count_shapes

from tts_trainer.contract import Phase, ShardContext
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.plan import Shard
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.devices.hardware import Precision
from tts_trainer.engine.step.building import build_stepper
from tts_trainer.engine.step.optim import GroupOptimizer, Timeline
from tts_trainer.engine.step.replicas import Replicas

ALIGN_ONE_CLIP = "tts_trainer.models.styletts2.aligner.find_durations"  # too slow for 13,100 clips on `meta`


@dataclass(frozen=True)
class Case:
    recipe: str
    phase: str
    clips: int
    seconds: float
    blanks: bool  # between the symbols
    shard_seconds: float  # for counting shapes


CASES = {
    "vits": Case("vits_ms", "adversarial", 18, 6.6, True, 120),
    "styletts2": Case("styletts2_ms", "joint", 2, 7, False, 16),
}


def count(case: Case, overrides: Sequence[str], precision: str, steps: int, shape_steps: int) -> dict[str, Any]:
    config, objective = meta_objective(case.recipe, overrides)
    limits = objective.limits()
    replicas = Replicas(objective, [META], Precision(precision), {"symbol_count": SYMBOLS, "speaker_count": SPEAKERS})
    stepper = build_stepper(config, replicas, Group())
    stepper.timeline = Timeline([Phase(case.phase)], config.schedule, 100)

    clips = MadeUpClips.of(limits, np.full(case.clips, case.seconds), 1.0, case.blanks)
    frames, indices = int(clips.frames[0]), tuple(range(case.clips))
    batch = replace(clips.batch(Shard(indices, frames), list(indices)), fewest_frames=frames)
    totals, tallies = ShardContext.alone(batch, limits.hop_length).totals, []
    networks = dict(objective.model.named_children()) | dict(objective.named_children())
    del networks["model"]
    with patch.object(GroupOptimizer, "step"), patch.object(objective, "after_pass"):
        for step in range(1, steps + 2):
            with CudaAutocast() as autocast, Tally(networks, frames, autocast) as tally:
                stepper.step(LoadedStep(step, totals, {0: batch}))
            tallies.append(tally)
    most = max(tallies[1:] or tallies, key=lambda tally: tally.by_pass.total())
    passes, ljspeech = objective.passes(case.phase, 1), MadeUpClips.like_ljspeech(limits, case.blanks)
    with patch(ALIGN_ONE_CLIP, lambda aligner, features, waves, samples, tokens, lengths: tokens):
        shapes = count_shapes(objective, case.phase, ljspeech, case.shard_seconds, shape_steps)
    return {
        "operations": most.by_pass.total(),
        "waits": most.waits.total(),
        "shapes": shapes,
        "phase": case.phase,
        "eager_passes": [current.name for current in passes if current.static is None],
        "operations_by_step": [tally.by_pass.total() for tally in tallies],
        "operations_by_pass": dict(most.by_pass),
        "operations_by_module": dict(most.by_module.most_common()),
        "operations_by_kind": dict(most.by_operation.most_common(12)),
        "waits_by_line": dict(most.waits),
        "uploads_by_line": dict(most.uploads),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="where to write the counts")
    parser.add_argument("--family", choices=CASES, help="count only this one")
    parser.add_argument("--phase", help="in place of the family's last")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--steps", type=int, default=1, help="after the first; the one with the most is reported")
    parser.add_argument("--shape-steps", type=int, default=10_000)
    parser.add_argument("overrides", nargs="*", help="of the recipe")
    given, results = parser.parse_args(), {}
    for family in [given.family] if given.family else CASES:
        case = replace(CASES[family], phase=given.phase or CASES[family].phase)
        results[family] = count(case, given.overrides, given.precision, given.steps, given.shape_steps)
        print(family, *(f"  {name}: {value}" for name, value in results[family].items()), sep="\n", flush=True)
    if given.json:
        given.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
