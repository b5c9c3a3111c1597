"""Hurt one two-rank run again and again, and compare it with a run that was left alone. Needs Linux.

python scripts/fault_drill.py [--family toy] [--faults 100] [--seed 0] [--only KIND ...] [--fresh]
"""

import argparse
import gc
import io
import os
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from drill.forked_job import ForkedJob
from drill.job import HERE, TOY, TOY_ARGUMENTS, wait_for

from tts_trainer import cli
from tts_trainer.audio.io import write_audio
from tts_trainer.text import espeak

SETTINGS = [
    *("trainer.devices=2", "batch.shards=4", "batch.seconds=1", "data.workers=1", "log.sample_speakers=1"),
    *("text.frontend=characters", "trainer.rehearse=false"),
]
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP]
STEPS_FOR_EVERY_CLIP = 14  # two epochs
SABOTEUR = "+callbacks.saboteur._target_=sabotage.Saboteur"
WORDS = ["yes", "no", "stop", "go", "left", "right", "north", "south", "water", "garden", "morning", "paper"]


@dataclass(frozen=True)
class Family:
    plain: Sequence[str]  # the undisturbed run's arguments
    faulty: Sequence[str]
    save_every: int


FAMILIES = {
    "toy": Family(TOY_ARGUMENTS[:2], TOY_ARGUMENTS, 3),
    **{
        name: Family(tiny := [f"recipe={name}_ms", "size=tiny"], [*tiny, SABOTEUR], 2) for name in ("vits", "styletts2")
    },
}


@dataclass(frozen=True)
class Damage:
    lost_steps: int
    seconds: float  # from the fault to the first step after it


class Drill:
    """Each fault's method strikes, and returns the exit status that it should cause, or None for a restart."""

    def __init__(self, job: ForkedJob, rng: random.Random, save_every: int) -> None:
        self.job, self.rng, self.save_every = job, rng, save_every
        self.endless = ["trainer.max_steps=1000000", f"checkpoint.every_steps={save_every}"]
        job.start(*self.endless)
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

    def hang_up(self) -> int:
        """As when a terminal's window or connection closes."""
        self.job.close_terminal()
        self.job.signal_all(signal.SIGHUP)
        return 128 + signal.SIGHUP

    def lost_terminal(self) -> int:
        """As after `disown`. The same ranks must train on, past a save and its message. Then they get a new one."""
        self.job.close_terminal()
        rank, step = self.job.trace()[-1]
        assert self.job.wait_for_step(step + self.save_every + 1) == rank, "The lost terminal caused a restart."
        self.job.signal_all(signal.SIGTERM)
        return 128 + signal.SIGTERM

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

    def damaged_pack(self) -> int:
        """The same ranks must train on through an epoch, which reads every clip."""
        self._spoil(self.rng.choice(sorted(self.job.folder.glob("cache/corpora/*/audio-*/*.pack"))))
        rank, step = self.job.trace()[-1]
        assert self.job.wait_for_step(step + STEPS_FOR_EVERY_CLIP) == rank, "The damaged pack caused a restart."
        self.job.signal_all(signal.SIGTERM)
        return 128 + signal.SIGTERM

    def damaged_index(self) -> None:
        """A rank that reads the damage dies of it. If none does, one is killed, so that the next start meets it."""
        rank, step = self.job.trace()[-1]
        self._spoil(index := max(self.job.folder.glob("cache/corpora/*/*.index")))
        wait_for(lambda: (last := self.job.trace()[-1])[0] != rank or last[1] > step + 1, "a step or a restart")
        if self.job.trace()[-1][0] == rank:
            with suppress(ProcessLookupError):
                os.kill(rank, signal.SIGKILL)
        wait_for(lambda: max(index.parent.glob("*.index"), default=index) > index, "a new index")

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
        job.wait_for_step(max(job.checkpoints()) + self.rng.randrange(self.save_every))
        time.sleep(self.rng.uniform(0, 0.2))
        victim, self.safe_step, began = job.trace()[-1][0], max(job.checkpoints()), time.monotonic()

        expected = getattr(self, kind)()
        if expected is not None:
            status = job.wait()
            assert status == expected, f"{kind} gave exit status {status}, not {expected}:\n{job.output}"
            assert "Traceback" not in job.output, job.output
            job.start(*self.endless)
        wait_for(lambda: job.trace()[-1][0] != victim, f"training to go on after {kind}")

        trace = job.trace()
        last = max(index for index, (pid, _) in enumerate(trace) if pid == victim)
        reached, resumed = trace[last][1], trace[last + 1][1] - 1
        assert resumed >= self.safe_step, f"{kind}: resumed from step {resumed}, but {self.safe_step} was saved"
        assert resumed == reached or kind not in LOSSLESS, f"{kind} lost steps {resumed + 1} to {reached}"
        return Damage(reached - resumed, time.monotonic() - began)

    def _spoil(self, path: Path) -> None:
        """Deletes the file, cuts it short, or writes noise over a stretch of it."""
        size, how = path.stat().st_size, self.rng.randrange(4)
        if how == 0:
            path.unlink()
        elif how == 1:
            os.truncate(path, self.rng.randrange(size))
        else:
            with path.open("r+b") as file:
                file.seek(self.rng.randrange(size - size // 8))
                file.write(self.rng.randbytes(size // 8))

    def _some_rank(self) -> int:
        return self.job.trace(self.rng.randrange(2))[-1][0]


KINDS = [name for name in vars(Drill) if not name.startswith("_") and name != "strike"]
LOSSLESS = ("signal_rank", "signal_job", "hang_up", "lost_terminal", "damaged_pack")


def write_corpus(folder: Path) -> Path:
    """Two speakers say a word a clip, so that a step is cheap."""
    folder.mkdir()
    rows = ["audio|speaker|text\n"]
    for speaker, pitch in (("low", 30), ("high", 70)):
        for word in WORDS:
            wave = espeak.speak(word, "en-us", words_per_minute=100, pitch=pitch)
            write_audio(folder / f"{speaker}_{word}.wav", 0.8 * wave, espeak.SAMPLE_RATE)
            rows.append(f"{speaker}_{word}.wav|{speaker}|{word}\n")
    (folder / "metadata.csv").write_text("".join(rows))
    return folder


def warm_up(arguments: Sequence[str], run_dir: Path) -> None:
    """Rehearses and trains one step here, so that each forked job finds its modules imported and its kernels built."""
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")  # neither a thread pool nor CUDA survives a fork
    torch.set_num_threads(1)
    sys.path += [str(HERE), str(TOY)]
    here = ["trainer.devices=1", "trainer.max_restarts=0", "trainer.max_steps=1", "trainer.rehearse=true"]
    with redirect_stdout(io.StringIO()):
        cli.main([*arguments, *here, "data.workers=0", f"run_dir={run_dir}"])
    gc.freeze()
    gc.set_threshold(50_000)  # a job is too short to need the collector, whose visits copy shared pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, default="toy")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--fresh", action="store_true", help="start a new interpreter for each command")
    parser.add_argument("--stall-seconds", type=float, default=8, help="raise it on a busy machine")
    options = parser.parse_args()
    family, rng, ForkedJob.fresh = FAMILIES[options.family], random.Random(options.seed), options.fresh
    kinds = (options.only * options.faults)[: options.faults]
    rng.shuffle(kinds)

    damages = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        schedule = max(12, options.faults * family.save_every * 3 // 2)  # so that the faults fall in every phase
        settings = [*SETTINGS, f"data.path={write_corpus(Path(name, 'corpus'))}", f"trainer.schedule_steps={schedule}"]
        settings.append(f"trainer.stall_seconds={options.stall_seconds}")
        warm_up([*family.plain, *settings, clean := f"data.cache_dir={name}/cache"], Path(name, "warm-up"))
        with ForkedJob(Path(name, "hurt"), *settings, f"data.cache_dir={name}/hurt/cache", family=family.faulty) as job:
            drill = Drill(job, rng, family.save_every)
            try:
                for number, kind in enumerate(kinds, start=1):
                    damages[kind].append(damage := drill.strike(kind))
                    print(f"{number}: {kind}, {damage.lost_steps} steps lost, {damage.seconds:.1f} s", file=sys.stderr)
            except TimeoutError as error:
                error.add_note(job.output[-4000:])
                raise
            job.signal_all(signal.SIGTERM)
            job.wait()
            steps = max(job.checkpoints()) + family.save_every
            job.finish(f"trainer.max_steps={steps}")
        with ForkedJob(Path(name, "left alone"), *settings, clean, family=family.plain) as reference:
            reference.start(f"trainer.max_steps={steps}").process.wait(60 * steps)
            assert reference.wait() == 0, reference.output
            distance = job.distance(reference)

    print("| Fault | Times | Most steps lost | Longest recovery |\n| --- | --: | --: | --: |")
    for kind, found in sorted(damages.items()):
        lost, seconds = max(item.lost_steps for item in found), max(item.seconds for item in found)
        print(f"| {kind.replace('_', ' ')} | {len(found)} | {lost} | {seconds:.0f} s |")
    print(f"\n{len(kinds)} faults in {steps} steps. Largest difference from the undisturbed weights: {distance:g}")
    sys.exit(distance != 0)


if __name__ == "__main__":
    main()
