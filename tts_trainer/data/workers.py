"""How many loader workers each rank gets. Each is a whole process, and too many exhaust the host's memory."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass
from typing import Literal

from tts_trainer.data import resources
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.loader import PREFETCHED_STEPS
from tts_trainer.data.resources import GIB

logger = logging.getLogger(__name__)

MOST_AUTOMATIC = 2  # clips come ready from the cache, so more rarely helps
PROCESS_BYTES = 600 * 2**20  # a spawned worker that has imported torch; a forked one needs less

_USUAL_SHARD_SECONDS, _USUAL_SAMPLE_RATE = 60.0, 24_000
_SHARDS_WORTH_A_WORKER = 4  # in a rank's share of an epoch


@dataclass(frozen=True)
class WorkerBudget:
    per_rank: int
    explanation: str


def worker_budget(
    requested: Literal["auto"] | int,
    *,
    local_ranks: int,
    corpus: Corpus | None = None,
    shard_seconds: float | None = None,
    shards_per_rank: int = 1,
) -> WorkerBudget:
    """Validation needs no workers, since each rank loads it itself, but its batches count towards the memory."""
    automatic = requested == "auto"
    shard_seconds = shard_seconds or _USUAL_SHARD_SECONDS
    rate = corpus.limits.sample_rate if corpus else _USUAL_SAMPLE_RATE
    seconds = max(shard_seconds, int(corpus.train.frames.max()) * corpus.limits.hop_length / rate if corpus else 0)
    # A worker's prefetched steps, and the one that the rank is using, as float32.
    in_flight = (PREFETCHED_STEPS + 1) * shards_per_rank * math.ceil(seconds * rate) * 4
    validation = int(corpus.validation.seconds * rate * 4) if corpus else 0
    cpus, memory = resources.allowed_cpus(local_ranks), resources.available_memory()
    each = PROCESS_BYTES + in_flight

    # Unasked, the rank keeps a CPU to itself, and half the memory is left for the model and the checkpoints.
    spare = memory * (0.5 if automatic else 0.8) - validation
    limits = {
        f"{cpus} CPU{'s' * (cpus > 1)} a rank": cpus - 1 if automatic else cpus,
        f"{memory / GIB:.1f} GiB of free memory": int(spare // (local_ranks * each)),
    }
    if (shared := resources.available_shared_memory()) is not None:
        limits[f"{shared / GIB:.2f} GiB free in /dev/shm"] = int(0.8 * shared // (local_ranks * in_flight))
    if corpus:
        shards = (corpus.train.seconds + corpus.validation.seconds) / shard_seconds / local_ranks
        work = int(shards // _SHARDS_WORTH_A_WORKER) if automatic else len(corpus.train)
        limits[f"{len(corpus.train) + len(corpus.validation):,} clips"] = work

    wanted = MOST_AUTOMATIC if automatic else int(requested)
    tightest = min(limits, key=limits.__getitem__)
    count = max(0, min(wanted, limits[tightest]))
    if count < wanted and not automatic:
        logger.warning("data.workers=%d is lowered to %d, the most that fits with %s.", wanted, count, tightest)
    reason = f"limited by {tightest}" if count < wanted else "the default" if automatic else "as asked"
    total = count * local_ranks
    return WorkerBudget(
        count,
        f"{count} a rank x {local_ranks} rank{'s' * (local_ranks > 1)} + 0 for validation = {total} on this node, "
        f"about {total * each / GIB:.1f} of {memory / GIB:.1f} GiB free ({reason})",
    )
