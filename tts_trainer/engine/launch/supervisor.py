"""Starts the ranks of one node, and starts them again after a fault. It owns the signals and the exit status."""

import json
import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import psutil

from tts_trainer.engine.launch.faults import KILLED_HINT, STALL_HINT, memory_report
from tts_trainer.engine.launch.rank import Job, RankProcess, start_rank, status_path
from tts_trainer.engine.launch.signals import STOP_SIGNALS, noted_signals
from tts_trainer.engine.launch.status import Status
from tts_trainer.errors import Stopped, TrainerError, UserError

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.05
LAST_WORDS_SECONDS = 1.0  # for the other ranks to say what they saw, once one has failed
START_SECONDS = 120  # for an interpreter's first sign of life
MOST_FAILURES_AT_ONE_STEP = 3
WINDOWS_CRASHES, WINDOWS_CTRL_C = 0xC0000000, 0xC000013A  # exit statuses: from the first on, Windows ended the process


@dataclass(frozen=True)
class Fault:
    message: str
    step: int | None
    clips: list[str]
    saved_step: int
    details: str = ""
    adjusted: bool = False


class Supervisor:
    """`split_shards` gets the step and the splits of a rank that the system killed for lack of memory."""

    def __init__(
        self,
        job: Job,
        ranks: int,
        stall_seconds: float,
        fork: bool = False,
        split_shards: Callable[[int, int], None] | None = None,
    ) -> None:
        self.job, self.ranks, self.stall_seconds, self.fork = job, ranks, stall_seconds, fork
        self.split_shards = split_shards

    def run(self, max_restarts: int, record: Path | None = None) -> None:
        """Return when the job is done. A new checkpoint refills the budget of restarts."""
        faults: list[Fault] = []  # since the last new checkpoint
        with noted_signals() as signals:
            while fault := self.attempt(signals.received):
                _record(record, fault)
                if faults and fault.saved_step > max(earlier.saved_step for earlier in faults):
                    faults.clear()
                if signals.received:
                    logger.warning("%s", fault.message)
                    raise TrainerError("The job failed while it was stopping. Repeat the command to resume it.")
                if fault.adjusted:
                    logger.warning("%s\nRestarting from the last good checkpoint, with less memory.", fault.message)
                    continue
                faults.append(fault)
                _give_up_if_hopeless(faults, max_restarts)
                logger.warning(
                    "%s\nRestarting from the last good checkpoint (restart %d of %d).",
                    *(fault.message, len(faults), max_restarts),
                )

    def attempt(self, signals: list[int]) -> Fault | None:
        """Runs the job once, and passes on the signals that arrive in the list meanwhile."""
        with tempfile.TemporaryDirectory(prefix="tts_trainer-", ignore_cleanup_errors=True) as name:
            folder, kills = Path(name), _kills_for_memory()
            processes: list[RankProcess] = []
            try:
                processes.extend(
                    start_rank(self.job, folder, rank, self.ranks, self.fork) for rank in range(self.ranks)
                )
                silent = self._watch(processes, folder, signals)
                codes = [process.poll() for process in processes]
            finally:
                _kill(processes)
            statuses = [Status.read(status_path(folder, rank)) for rank in range(self.ranks)]
        fault, splits = self._judge(codes, statuses, silent), max(status.splits for status in statuses)
        was_killed = _kills_for_memory() > kills and -signal.SIGKILL in codes
        if fault and fault.step and was_killed and splits and self.split_shards:
            self.split_shards(fault.step - 1, splits)
            return replace(fault, adjusted=True)
        return fault

    def _watch(self, processes: Sequence[RankProcess], folder: Path, signals: list[int]) -> list[int]:
        """Wait until all ranks end or one fails. Returns the ranks that fell silent, if that is what happened."""
        beats, quiet, forwarded = [0] * self.ranks, [0.0] * self.ranks, 0
        ending = 0.0
        while any(process.poll() is None for process in processes) and ending < LAST_WORDS_SECONDS:
            time.sleep(POLL_SECONDS)  # silence is counted in polls, so that a suspended job has not stalled
            if signals.count(signal.SIGINT) > 1 and forwarded:
                logger.warning("Interrupted again: stopping without a save.")
                raise Stopped(signal.SIGINT)
            if signals and not forwarded:
                forwarded = signals[0]
                for process in processes if os.name == "posix" else []:  # a Windows console tells them itself
                    process.send_signal(forwarded)
            for rank, process in enumerate(processes):
                latest = Status.read(status_path(folder, rank)).beats
                quiet[rank] = 0 if latest != beats[rank] or process.poll() is not None else quiet[rank] + POLL_SECONDS
                beats[rank] = latest
            limits = [self.stall_seconds if count else max(self.stall_seconds, START_SECONDS) for count in beats]
            if silent := [rank for rank in range(self.ranks) if quiet[rank] > limits[rank]]:
                return silent
            if any(
                process.poll() not in (None, 0, *(128 + number for number in STOP_SIGNALS)) for process in processes
            ):
                ending += POLL_SECONDS
        return []

    def _judge(self, codes: Sequence[int | None], statuses: Sequence[Status], silent: Sequence[int]) -> Fault | None:
        for status in statuses:
            if status.exit_status is not None:
                kind = UserError if status.exit_status == UserError.exit_status else TrainerError
                raise kind(status.details + (status.failure or ""))
        if all(code == 0 for code in codes):
            return None
        if WINDOWS_CTRL_C in codes:
            raise Stopped(signal.SIGINT)
        for number in STOP_SIGNALS:
            # Before its first step, or after saving. A rank whose GPU the step did not need has left with 0.
            if -number in codes or {*codes} - {0} == {128 + number}:
                raise Stopped(number)

        step = max((status.step for status in statuses if status.step), default=None)
        when, details = f"at step {step}" if step else "while starting", ""
        failed = sorted((status.failed_at, rank) for rank, status in enumerate(statuses) if status.failure)
        vanished = [rank for rank, code in enumerate(codes) if code and not statuses[rank].failure]
        if vanished:  # the other ranks' errors only follow from this
            message = f"Rank {vanished[0]} {_manner_of_death(codes[vanished[0]] or 0, when)} {memory_report()}"
        elif failed:
            first = statuses[failed[0][1]]
            message, details = f"Rank {failed[0][1]} failed {when}: {first.failure}", first.details
        else:
            message = f"Rank(s) {list(silent)} stalled {when}, for {self.stall_seconds:g} s. {STALL_HINT}"
        clips = [clip for status in statuses if status.step == step for clip in status.clips]
        saved_step, adjusted = max(each.saved_step for each in statuses), any(each.adjusted for each in statuses)
        return Fault(message, step, clips, saved_step, details, adjusted)


def _kills_for_memory() -> int:
    """Returns how many processes Linux has killed for lack of memory. Other systems refuse an allocation instead."""
    with suppress(OSError, ValueError):
        words = Path("/proc/vmstat").read_text(encoding="ascii").split()
        return int(words[words.index("oom_kill") + 1])
    return 0


def _manner_of_death(code: int, when: str) -> str:
    if code >= WINDOWS_CRASHES:
        return f"died with status 0x{code:X} {when}. Native code crashed."
    if code > 0:
        return f"exited with status {code} {when}."
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"died of {name} {when}. " + (KILLED_HINT if name == "SIGKILL" else "Native code crashed.")


def _give_up_if_hopeless(faults: Sequence[Fault], max_restarts: int) -> None:
    last = faults[-1]
    repeats = sum(fault.step == last.step for fault in faults) if last.step else 0
    if repeats >= MOST_FAILURES_AT_ONE_STEP:
        verdict = f"Step {last.step} failed {repeats} times, so a restart will not help."
    elif len(faults) > max_restarts:
        verdict = f"Giving up after {len(faults) - 1} restart(s) without a new checkpoint (trainer.max_restarts)."
    else:
        return
    clips = f"\nThe clips of step {last.step}: {', '.join(last.clips)}" if last.clips else ""
    raise TrainerError(f"{last.message}\n{verdict} Repeating the command resumes the run.{clips}")


def _record(path: Path | None, fault: Fault) -> None:
    if path is None:
        return
    try:
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), **vars(fault)}), file=file)
    except OSError as error:
        logger.warning("The fault could not be recorded in %s: %s", path, error)


def _kill(processes: Sequence[RankProcess]) -> None:
    """End the ranks, and their loader workers."""
    for process in processes:
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
    for process in processes:
        process.wait()
