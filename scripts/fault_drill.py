"""Hurt one two-rank run again and again, and compare it with a run that was left alone. Needs Linux.

python scripts/fault_drill.py [--faults 100] [--seed 0] [--only KIND ...]
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil
from drill.job import Job, wait_for

SAVE_EVERY, STALL_SECONDS = 10, 8
SETTINGS = [
    *("trainer.devices=2", "batch.shards=4", "batch.seconds=2", "data.workers=1", "log.sample_speakers=1"),
    *("trainer.schedule_steps=400", f"trainer.stall_seconds={STALL_SECONDS}", "trainer.rehearse=false"),
]
ENDLESS = ["trainer.max_steps=1000000", f"checkpoint.every_steps={SAVE_EVERY}"]
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]


@dataclass(frozen=True)
class Damage:
    lost_steps: int
    seconds: float  # from the fault to the first step after it


class Drill:
    """Each fault's method strikes, and returns the exit status that it should cause, or None for a restart."""

    def __init__(self, job: Job, rng: random.Random) -> None:
        self.job, self.rng = job, rng
        self.safe_step = 0  # of the last good checkpoint

    def kill_rank(self) -> None:
        os.kill(self._some_rank(), signal.SIGKILL)

    def kill_worker(self) -> None:
        psutil.Process(self._some_rank()).children()[0].kill()

    def kill_job(self) -> int:
        self.job.signal_all(signal.SIGKILL)
        return -signal.SIGKILL

    def kill_supervisor(self) -> int:
        self.job.process.kill()
        return -signal.SIGKILL

    def signal_rank(self) -> int:
        os.kill(self._some_rank(), number := self.rng.choice(STOP_SIGNALS))
        return 128 + number

    def signal_job(self) -> int:
        self.job.signal_all(number := self.rng.choice(STOP_SIGNALS))
        return 128 + number

    def kill_in_save(self) -> None:
        self.job.order("kill_in_save")

    def truncated_checkpoint(self) -> int:
        wait_for(lambda: len(self.job.checkpoints()) > 1, "a second checkpoint")
        status = self.kill_job()
        self.job.wait()
        *earlier, newest = self.job.checkpoints().items()
        os.truncate(newest[1], self.rng.randrange(newest[1].stat().st_size))
        self.safe_step = earlier[-1][0]
        return status

    def full_disk(self) -> int:
        self.job.order("full_disk")
        return 1

    def cuda_error(self) -> None:
        self.job.order("cuda_error", rank=self.rng.randrange(2))

    def stalled_rank(self) -> None:
        os.kill(self._some_rank(), signal.SIGSTOP)

    def strike(self, kind: str) -> Damage:
        job, before = self.job, max(self.job.checkpoints(), default=0)
        wait_for(lambda: max(job.checkpoints(), default=0) > before, "progress")
        time.sleep(self.rng.uniform(0, 0.5))
        victim, self.safe_step, began = job.trace()[-1][0], max(job.checkpoints()), time.monotonic()

        expected = getattr(self, kind)()
        if expected is not None:
            status = job.wait()
            assert status == expected, f"{kind} gave exit status {status}, not {expected}:\n{job.output}"
            assert "Traceback" not in job.output, job.output
            job.start(*ENDLESS)
        wait_for(lambda: job.trace()[-1][0] != victim, f"training to go on after {kind}")

        trace = job.trace()
        last = max(index for index, (pid, _) in enumerate(trace) if pid == victim)
        reached, resumed = trace[last][1], trace[last + 1][1] - 1
        assert resumed >= self.safe_step, f"{kind}: resumed from step {resumed}, but {self.safe_step} was saved"
        assert resumed == reached or not kind.startswith("signal"), f"{kind} lost steps {resumed + 1} to {reached}"
        return Damage(reached - resumed, time.monotonic() - began)

    def _some_rank(self) -> int:
        return self.job.trace(self.rng.randrange(2))[-1][0]


KINDS = [name for name in vars(Drill) if not name.startswith("_") and name != "strike"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    kinds = (options.only * options.faults)[: options.faults]
    rng.shuffle(kinds)

    damages = defaultdict(list)
    with tempfile.TemporaryDirectory() as name, Job(Path(name, "hurt"), *SETTINGS) as job:
        drill = Drill(job.start(*ENDLESS), rng)
        for number, kind in enumerate(kinds, start=1):
            damages[kind].append(damage := drill.strike(kind))
            print(f"{number}: {kind}, {damage.lost_steps} steps lost, {damage.seconds:.1f} s", file=sys.stderr)
        job.signal_all(signal.SIGTERM)
        job.wait()
        steps = max(job.checkpoints()) + SAVE_EVERY
        job.finish(f"trainer.max_steps={steps}")
        with Job(Path(name, "left alone"), *SETTINGS) as reference:
            reference.finish(f"trainer.max_steps={steps}")
            distance = job.distance(reference)

    print("| Fault | Times | Most steps lost | Longest recovery |\n| --- | --: | --: | --: |")
    for kind, found in sorted(damages.items()):
        lost, seconds = max(item.lost_steps for item in found), max(item.seconds for item in found)
        print(f"| {kind.replace('_', ' ')} | {len(found)} | {lost} | {seconds:.0f} s |")
    print(f"\n{len(kinds)} faults in {steps} steps. Largest difference from the undisturbed weights: {distance:g}")
    sys.exit(distance != 0)


if __name__ == "__main__":
    main()
