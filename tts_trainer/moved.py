"""The old paths of released modules and names. Each imports as it did, and gives the object at its new path."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

PREFIX = "tts_trainer."
MOVED = {  # a module, or module:name
    "data.checks": "data.check.checks",
    "data.findings": "data.check.findings",
    "data.measuring": "data.check.measuring",
    "data.speakers": "data.check.speakers",
    "data.split": "data.check.split",
    "data.survey": "data.check.survey",
    "engine.averaging": "engine.step.averaging",
    "engine.board": "engine.loop.board",
    "engine.checkpoints": "engine.state.checkpoints",
    "engine.cluster": "engine.devices.cluster",
    "engine.compiling": "engine.step.compiling",
    "engine.faults": "engine.launch.faults",
    "engine.fit": "engine.loop.fit",
    "engine.group": "engine.devices.group",
    "engine.hardware": "engine.devices.hardware",
    "engine.initial_weights": "engine.startup.initial_weights",
    "engine.kernel_choice": "engine.step.kernel_choice",
    "engine.memory": "engine.devices.memory",
    "engine.optimizers": "engine.step.optimizers",
    "engine.profiling": "engine.loop.profiling",
    "engine.progress": "engine.loop.progress",
    "engine.rank": "engine.launch.rank",
    "engine.rehearsal": "engine.startup.rehearsal",
    "engine.replicas": "engine.step.replicas",
    "engine.resume": "engine.startup.resume",
    "engine.run": "engine.state.run",
    "engine.run_folder": "engine.state.run_folder",
    "engine.saving": "engine.loop.saving",
    "engine.shared_sum": "engine.devices.shared_sum",
    "engine.signals": "engine.launch.signals",
    "engine.sizing": "engine.startup.sizing",
    "engine.status": "engine.launch.status",
    "engine.stepper": "engine.step.stepper",
    "engine.startup.summary:log_end": "engine.loop.closing:log_end",
    "engine.summary": "engine.startup.summary",
    "engine.supervisor": "engine.launch.supervisor",
    "engine.timeline": "engine.step.timeline",
    "engine.validation": "engine.loop.validation",
    "models.styletts2.kokoro": "published.styletts2.kokoro",
    "models.styletts2.original": "published.styletts2.keys",
    "models.vits.original": "published.vits.keys",
    "published.coqui": "published.vits.coqui",
    "published.original_vits": "published.vits.original",
    "published.piper": "published.vits.piper",
    "published.piper_onnx": "published.vits.piper_onnx",
    "published.transformers_vits": "published.vits.transformers",
    "published.vits_layout": "published.vits.layout",
    "tasks.inheritance": "engine.startup.inheritance",
    "tasks.setup": "engine.startup.setup",
    "tasks.training": "engine.startup.assembly",
    "data.check.measuring:transcribe_texts": "data.check.reading:transcribe_texts",
    "engine.loop:TrainingModule": "engine.loop.module:TrainingModule",
    "engine.loop:run_loop": "engine.loop.module:run_loop",
    "nn.layers:fast_conv": "nn.cpu.convolution:fast_conv",
    "nn.cpu.switch:cpu_kernels": "nn.cpu.applying:cpu_kernels",
    "engine.launch.faults:understood": "engine.launch.faults:disk_errors_explained",
    "engine.startup.resume:way_forward": "engine.startup.resume:advice_on_resuming",
}


class MovedFinder:
    """For `sys.meta_path`. It answers only for this package's modules that the table names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        module = name.removeprefix(PREFIX)
        if module in MOVED:
            return ModuleSpec(name, _AliasLoader(name, ""))
        if any(old.startswith(f"{module}:") for old in MOVED) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _ForwardingLoader(name, str(spec.origin))
            return spec
        return None


class _AliasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(PREFIX + MOVED[self.name.removeprefix(PREFIX)])


class _ForwardingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_moved_name, self.name)


def _moved_name(module: str, name: str) -> Any:
    if new := MOVED.get(f"{module.removeprefix(PREFIX)}:{name}"):
        return resolve_name(PREFIX + new)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
