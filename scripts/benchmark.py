#!/usr/bin/env python3
"""Time our training loop beside the training steps of piper-tts and coqui-tts. docs/performance.md has the method."""

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import platformdirs
import torch
from bench.preparing import PEERS, Material, peer_epochs, peer_python, prepare_material
from bench.turns import Contender, settle

from tts_trainer.data.loader import PREFETCHED_STEPS
from tts_trainer.data.resources import allowed_cpus
from tts_trainer.data.workers import MOST_AUTOMATIC
from tts_trainer.engine.devices.hardware import Precision, best_precision, describe_device
from tts_trainer.errors import UserError
from tts_trainer.nn.cpu.product import is_supported, product

Steps = list[dict[str, Any]]
PEER_NAMES = ("piper", "coqui")
WARMUP_STEPS = 2
QUEUED_STEPS = MOST_AUTOMATIC * PREFETCHED_STEPS
SAMPLE_RATE = 22_050


class Benchmark:
    def __init__(self, options: argparse.Namespace, material: Material, folder: Path) -> None:
        self.options, self.material, self.folder = options, material, folder

    def against_peers(self) -> dict[str, Any]:
        options, python = self.options, peer_python(self.options.peers)
        with ExitStack() as stack:
            ours = stack.enter_context(closing(self._ours("ours", options.threads, "recipe=vits_ms")))
            fast = stack.enter_context(closing(self._ours("vits_fast", options.threads, "recipe=vits_fast")))
            peers = {}
            for name in PEER_NAMES:
                command = [
                    python,
                    "-m",
                    "bench.peers",
                    name,
                    self.material.peer_file,
                    options.device,
                    options.precision,
                ]
                peers[name] = stack.enter_context(closing(Contender(name, command, options.threads, self.folder)))
            everyone = {"ours": ours, "vits_fast": fast, **peers}

            if options.device.type == "cuda":
                self._warm_up_every_shape(everyone)

            same: dict[str, Steps] = {name: [] for name in everyone}
            for number in range(WARMUP_STEPS + options.same_steps):
                same["ours"].append(ours.step())
                for name in ("vits_fast", *peers):
                    same[name].append(everyone[name].step(same["ours"][-1]["clips"]))
                _show(f"same batches {number - WARMUP_STEPS + 1}", same)
            same = {name: steps[WARMUP_STEPS:] for name, steps in same.items()}
            flops = {name: trainer.count_flops() / same[name][-1]["seconds"] for name, trainer in everyone.items()}

            # Our steps on the same batches were already steps of our own plan.
            epoch = {name: list(same[name]) if name not in peers else [] for name in everyone}
            own = [()] * max(0, round(self.material.plan().steps_per_pass) - options.same_steps)
            orders = {"ours": own, "vits_fast": own, **peer_epochs(self.material.clips, options.batch_size)}
            for number, turn in enumerate(zip_longest(*(order[: options.epoch_steps] for order in orders.values()))):
                for name, clips in zip(orders, turn, strict=True):
                    if clips is not None:
                        epoch[name].append(everyone[name].step(clips))
                _show(f"own batches {number + 1}", epoch)
            # While the others take their turns our loader runs ahead, so its keeping up shows only in a burst.
            burst = [ours.step() for _ in range(options.burst_steps)]
        waited = sum(step["waited"] for step in burst[QUEUED_STEPS:]) / sum(
            step["seconds"] for step in burst[QUEUED_STEPS:]
        )
        return _comparison(same, epoch, flops) | {"data_wait": waited}

    def _warm_up_every_shape(self, everyone: Mapping[str, Contender]) -> None:
        """cuDNN and Triton prepare for each new shape. The peak memory is then that of these passes."""
        own = [()] * round(self.material.plan().steps_per_pass)
        for name, order in {
            "ours": own,
            "vits_fast": own,
            **peer_epochs(self.material.clips, self.options.batch_size),
        }.items():
            for clips in order:
                everyone[name].step(clips)

    def two_ranks(self) -> dict[str, Any]:
        """The very same steps of two shards, on one rank and on two."""
        steps: dict[str, Steps] = {"1 rank": [], "2 ranks": []}
        with ExitStack() as stack:
            trainers = [
                stack.enter_context(closing(self._ours(name, 1, "recipe=vits_ms", "batch.shards=2", devices=ranks)))
                for ranks, name in enumerate(steps, start=1)
            ]
            for number in range(1 + (self.options.rank_steps or math.ceil(self.material.plan().steps_per_pass / 2))):
                for trainer in trainers:
                    steps[trainer.name].append(trainer.step())
                _show(f"ranks {number}", steps)
        one, two = steps["1 rank"][1:], steps["2 ranks"][1:]
        overall = sum(step["seconds"] for step in one) / sum(step["seconds"] for step in two)
        return _paired_ratio(one, two) | {"overall": overall, "steps": len(one)}

    def _ours(self, name: str, threads: int, *overrides: str, devices: int = 1) -> Contender:
        settings = {
            "size": "base",
            "run_dir": self.folder / name,
            "batch.seconds": self.material.shard_seconds,
            "objective.discriminators_from": 0,
            "trainer.accelerator": self.options.device.type,
            "trainer.devices": devices,
            "trainer.precision": self.options.precision,
            "trainer.rehearse": False,
            "trainer.max_restarts": 0,
            "trainer.stall_seconds": 3600,
            "checkpoint.every_minutes": "null",
        }
        arguments = [*self.material.overrides, *(f"{key}={value}" for key, value in settings.items()), *overrides]
        command = [sys.executable, "-c", "from bench.ours import main; main()", *arguments]
        return Contender(name, command, threads, self.folder)


def _comparison(same: Mapping[str, Steps], epoch: Mapping[str, Steps], flops: Mapping[str, float]) -> dict[str, Any]:
    paired = {name: _paired_ratio(same[name], same["ours"]) for name in PEER_NAMES}
    epochs = {name: _summary(steps) for name, steps in epoch.items()}
    rates = {name: summary["audio_per_second"] for name, summary in epochs.items()}
    over = {
        "same_batches": {name: ratio["median"] for name, ratio in paired.items()},
        "whole_epoch": {name: rates["ours"] / rates[name] for name in PEER_NAMES},
        "vits_fast": {name: rates["vits_fast"] / rates[name] for name in PEER_NAMES},
    }
    return {
        "speedup": {key: min(ratios.values()) for key, ratios in over.items()},
        "speedup_over": over,
        "same_batches_spread": paired,
        "same_batches": {name: _summary(steps) | {"flop_per_second": flops[name]} for name, steps in same.items()},
        "whole_epoch": epochs,
    }


def _summary(steps: Steps) -> dict[str, Any]:
    seconds, samples, padded = (
        np.array([step[key] for step in steps]) for key in ("seconds", "samples", "padded_samples")
    )
    return {
        "steps": len(steps),
        "audio_per_step": samples.mean() / SAMPLE_RATE,
        "audio_per_second": samples.sum() / SAMPLE_RATE / seconds.sum(),
        "audio_per_second_by_step": _spread(samples / SAMPLE_RATE / seconds),
        "padding": 1 - samples.sum() / padded.sum(),
        "peak_bytes": steps[-1]["peak_bytes"],
    }


def _paired_ratio(slower: Steps, faster: Steps) -> dict[str, float]:
    return _spread([a["seconds"] / b["seconds"] for a, b in zip(slower, faster, strict=True)])


def _spread(values: Any) -> dict[str, float]:
    return dict(
        zip(("lower_quartile", "median", "upper_quartile"), np.quantile(values, [0.25, 0.5, 0.75]), strict=True)
    )


def _matrix_product_rate(device: torch.device, precision: str) -> float:
    size, times = 8192 if device.type == "cuda" else 2048, []
    matrix = torch.randn(1, size, size, device=device)
    ours = device.type == "cpu" and precision == "fp32" and is_supported()  # at least as fast as torch's
    for _ in range(7):
        start = time.perf_counter()
        with Precision(precision).autocast(device):
            product(matrix, matrix) if ours else matrix @ matrix
        settle(device)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / median(times[2:])


def _show(label: str, steps: Mapping[str, Steps]) -> None:
    print(f"{label:<18}" + ", ".join(f"{name} {own[-1]['seconds']:.2f} s" for name, own in steps.items()), flush=True)


def _print_table(results: Mapping[str, Any]) -> None:
    print("\n| Batches | Trainer | Audio s/s | Median (quartiles) | Audio a step | Padding | Peak GiB | GFLOP/s |")
    print("| --- | --- | --: | --: | --: | --: | --: | --: |")
    for key in ("same_batches", "whole_epoch"):
        for name, row in results[key].items():
            low, middle, high = row["audio_per_second_by_step"].values()
            rate = f"{row['flop_per_second'] / 1e9:.0f}" if "flop_per_second" in row else ""
            print(
                f"| {key} | {name} | {row['audio_per_second']:.2f} | {middle:.2f} ({low:.2f} to {high:.2f}) | "
                f"{row['audio_per_step']:.1f} s | {row['padding']:.1%} | {row['peak_bytes'] / 2**30:.2f} | {rate} |"
            )
    print(f"\nA matrix product reaches {results['matrix_product_flop_per_second'] / 1e9:.0f} GFLOP/s.")
    print(f"Our steps wait for data {results['data_wait']:.2%} of the time.")
    for key, ratios in results["speedup_over"].items():
        print(f"{key}: " + ", ".join(f"{ratio:.2f} times {name}" for name, ratio in ratios.items()))
    if ranks := results["two_ranks"]:
        print(
            f"Two ranks of one thread: {ranks['median']:.2f} times one ({ranks['lower_quartile']:.2f} to "
            f"{ranks['upper_quartile']:.2f}), and {ranks['overall']:.2f} over all {ranks['steps']} steps."
        )


def _options() -> argparse.Namespace:
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    on_gpu, parser = device.type == "cuda", argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--data", help="a corpus, or else the demo corpus")
    add("--json", type=Path, help="where to write the figures")
    add("--clips", type=int, default=640 if on_gpu else 160, help="at most, spread over the corpus's lengths")
    add("--batch-size", type=int, default=8 if on_gpu else 4, help="the peers'; ours gets the same mean audio a step")
    add("--same-steps", type=int, default=32 if on_gpu else 8, help="steps on the same batches")
    add("--epoch-steps", type=int, help="end the epochs early, after this many more steps")
    add("--rank-steps", type=int, help="for two ranks against one, or else a whole pass; 0 leaves that out")
    add("--threads", type=int, default=allowed_cpus(), help="for every trainer")
    add(
        "--precision",
        choices=["fp32", "bf16"],
        default="bf16" if best_precision([device]) == "bf16" else "fp32",
        help="for every trainer",
    )
    add("--peers", type=Path, default=platformdirs.user_cache_path("tts_trainer") / "peers", help="their environment")
    options = parser.parse_args(
        namespace=argparse.Namespace(device=device, burst_steps=QUEUED_STEPS + (40 if on_gpu else 4))
    )
    if (
        min(
            options.batch_size,
            options.same_steps,
            options.threads,
            1 if options.epoch_steps is None else options.epoch_steps,
        )
        < 1
    ):
        parser.error("--batch-size, --same-steps, --epoch-steps and --threads must be at least 1")
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    return options


def main() -> None:
    options = _options()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as name:
        material = prepare_material(options.data, options.clips, options.batch_size, Path(name))
        if len(material.clips) < options.batch_size:
            raise UserError(f"{len(material.clips)} clips do not fill a batch. Lower --batch-size, or raise --clips.")
        benchmark = Benchmark(options, material, Path(name))
        results = benchmark.against_peers()
        devices = torch.cuda.device_count() if options.device.type == "cuda" else allowed_cpus()
        results["two_ranks"] = benchmark.two_ranks() if options.rank_steps != 0 and devices > 1 else None
    results["matrix_product_flop_per_second"] = _matrix_product_rate(options.device, options.precision)
    results["setting"] = {
        "device": describe_device(options.device),
        "torch": torch.__version__,
        "peers": PEERS[:2],
        "clips": len(material.clips),
        "shard_seconds": material.shard_seconds,
        **{key: getattr(options, key) for key in ("threads", "precision", "batch_size", "epoch_steps")},
    }
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    _print_table(results)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
