#!/usr/bin/env python3
"""Time our training loop, beside the steps of piper-tts and coqui-tts or alone. README.md here has the method."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import platformdirs
import torch
from speed import alone, comparing
from speed.preparing import PEERS, prepare_material
from speed.results import Results
from speed.session import Session
from speed.turns import settle

from tts_trainer.data.resources import allowed_cpus
from tts_trainer.engine.devices.hardware import Precision, best_precision, describe_device
from tts_trainer.errors import UserError
from tts_trainer.nn.cpu.product import is_supported, multiply_into

ALONE = {"phases": alone.each_phase, "modes": alone.each_mode, "profile": alone.profile}
FAMILIES = list(alone.LAST_PHASE)


def _matrix_product_rate(device: torch.device, precision: str) -> float:
    size, times = 8192 if device.type == "cuda" else 2048, []
    matrix = torch.randn(1, size, size, device=device)
    ours = device.type == "cpu" and precision == "fp32" and is_supported()  # at least as fast as torch's
    for _ in range(7):
        start = time.perf_counter()
        with Precision(precision).autocast(device):
            multiply_into(torch.empty_like(matrix), matrix, matrix) if ours else matrix @ matrix
        settle(device)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / median(times[2:])


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _options() -> argparse.Namespace:
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    on_gpu, parser = device.type == "cuda", argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--data", help="a corpus, or else the demo corpus")
    add("--json", type=Path, help="where to write the figures, as they come")
    add("--clips", type=_count, default=640 if on_gpu else 160, help="at most, spread over the corpus's lengths")
    add("--threads", type=_count, default=allowed_cpus(), help="for every trainer")
    precision = "bf16" if best_precision([device]) == "bf16" else "fp32"
    add("--precision", choices=["fp32", "bf16"], default=precision, help="for every trainer")
    add("--warm-ups", type=_count, default=2 if on_gpu else 1, help="how often each step is taken before it is timed")
    add("--size", choices=["base", "tiny"], default="base", help="tiny only tries the script: the models then differ")

    add = parser.add_argument_group("beside the peers").add_argument
    add("--batch-size", type=_count, default=16 if on_gpu else 4, help="the peers'; ours gets as much audio a step")
    add("--same-steps", type=_count, default=32 if on_gpu else 8, help="steps on the same batches")
    add("--same-only", action="store_true", help="only those steps: no epochs, vits_fast, FLOPs or ranks")
    add("--baseline", type=Path, help="another checkout of this project, which takes its turns too")
    add("--epoch-steps", type=_count, help="end the epochs early, after this many more steps")
    add("--rank-steps", type=int, help="for two ranks against one, or else a whole epoch; 0 leaves that out")
    add("--peers", type=Path, default=platformdirs.user_cache_path("tts_trainer") / "peers", help="their environment")
    add("--peer-packages", type=Path, help="a folder that holds their packages, so that nothing is installed")

    add = parser.add_argument_group("ours alone").add_argument
    add("--ours-only", nargs="?", const="phases", choices=ALONE, help="time each phase or each mode, or profile a step")
    add("--families", nargs="+", choices=FAMILIES, default=FAMILIES, help="StyleTTS 2 at base takes 14 GB")
    add("--steps", type=_count, default=8 if on_gpu else 2, help="timed, in each phase or mode")
    add("--shard-seconds", type=_count, help="or else 120 for VITS and 16 for StyleTTS 2")
    add("--traces", type=Path, help="a folder for the profile's traces")
    options = parser.parse_args(namespace=argparse.Namespace(device=device))
    if options.baseline and (options.ours_only or not (options.baseline / "tts_trainer").is_dir()):
        parser.error("--baseline takes a checkout, which has the folder tts_trainer, and does not go with --ours-only")
    return options


def _setting(session: Session) -> dict[str, object]:
    options = session.options
    common = {
        "device": describe_device(options.device),
        "torch": torch.__version__,
        "speech": "recorded" if options.data else "the synthetic demo corpus",
        "clips": len(session.material.clips),
        **{key: getattr(options, key) for key in ("size", "threads", "precision", "warm_ups")},
    }
    if options.ours_only:
        seconds = {name: options.shard_seconds or alone.SHARD_SECONDS[options.size][name] for name in options.families}
        compiler = os.environ.get("BENCHMARK_COMPILER", "inductor")
        return common | {"shard_seconds": seconds, "compiler": compiler, "speech_lm": "WavLM with random weights"}
    batches = {key: getattr(options, key) for key in ("batch_size", "epoch_steps")}
    return common | batches | {"peers": PEERS[:2], "shard_seconds": session.material.shard_seconds}


def main() -> int:
    options = _options()
    results = Results(options.json)
    torch.set_num_threads(options.threads)
    if options.traces:
        options.traces.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        material = prepare_material(options.data, options.clips, options.batch_size, Path(name))
        session = Session(options, material, Path(name), results)
        results.update(setting=_setting(session))
        if options.ours_only:
            for family in options.families:
                ALONE[options.ours_only](session, family)
            alone.print_results(results.values)
        else:
            _compare(session)
    return int("failures" in results.values)


def _compare(session: Session) -> None:
    options, clips = session.options, len(session.material.clips)
    if clips < options.batch_size:
        raise UserError(f"{clips} clips do not fill a batch. Lower --batch-size, or raise --clips.")
    with session.attempt("ours"):
        comparing.against_peers(session)
    if options.same_only:
        return
    rate = _matrix_product_rate(options.device, options.precision)
    session.results.update(matrix_product_flop_per_second=rate, two_ranks=None)
    print(f"A matrix product reaches {rate / 1e9:.0f} GFLOP/s.")
    devices = torch.cuda.device_count() if options.device.type == "cuda" else allowed_cpus()
    if options.rank_steps != 0 and devices > 1:
        comparing.two_ranks(session)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
