"""Two ways to record device work and to repeat it on the same memory: CUDA graphs, and an emulation of them."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tts_trainer.engine.step.graphs.inputs import NotStatic
from tts_trainer.precision import full_precision

Replay = Callable[[], None]


class Recorder(Protocol):
    def aside(self) -> AbstractContextManager[None]:
        """Surrounds a warm-up and the recordings that follow it."""

    def recording(self) -> AbstractContextManager[Replay]:
        """Records the block's device work, which may or may not run meanwhile."""

    def has_expired(self) -> bool:
        """Whether something that the recordings use may have been freed."""


class CudaRecorder:
    """Its graphs share one pool of memory, so a graph's outputs last only until another shape is replayed."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._fft_plans = torch.backends.cuda.cufft_plan_cache[device]
        if self.has_expired():
            self._settle()
            self._fft_plans.clear()

    def has_expired(self) -> bool:
        """A full cache of FFT plans frees those that were asked for longest ago, and a replay never asks."""
        return self._fft_plans.size >= self._fft_plans.max_size

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The warm-up runs on the stream that will be captured, since cuBLAS keeps a workspace for each stream."""
        self._settle()
        with torch.cuda.stream(self._stream):  # after a failed capture, only this puts the caller's stream back
            try:
                yield
            finally:
                self._settle()

    @contextmanager
    def recording(self) -> Iterator[Replay]:
        gc.collect()  # a dead autograd graph in a cycle would tie the parameters' accumulators to its stream
        graph = torch.cuda.CUDAGraph()
        # thread_local: the loader pins memory, NCCL polls and dp's other devices run meanwhile.
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            yield graph.replay

    def _settle(self) -> None:
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()  # a stream cannot reuse the blocks that another has cached


class EmulatedRecorder:
    """Repeats torch's operations without the Python around them, on any device. It keeps every intermediate tensor."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def aside(self) -> AbstractContextManager[None]:
        return nullcontext()

    def has_expired(self) -> bool:
        return False

    @contextmanager
    def recording(self) -> Iterator[Replay]:
        with _Tape(self._device) as tape:
            yield tape.replay


class _Tape(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._calls: list[tuple[Any, Any, Any, list[Any], bool]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _refuse_uncapturable(operation, args)
        if operation.is_view or torch.Tag.inplace_view in operation.tags or operation.namespace == "profiler":
            return operation(*args, **kwargs or {})
        places, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))  # the memory, by any later name
        result = operation(*args, **kwargs or {})
        outputs = [item.detach() if isinstance(item, Tensor) else None for item in tree_leaves(result)]
        self._calls.append((operation, places, named, outputs, torch.is_grad_enabled()))
        return result

    def replay(self) -> None:
        with full_precision(self._device):  # autocast's casts are on the tape
            for operation, args, kwargs, outputs, grad_enabled in self._calls:
                with torch.set_grad_enabled(grad_enabled):  # an LSTM keeps its workspace only then
                    results = tree_leaves(operation(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if output is not None and output.data_ptr() != result.data_ptr():
                        output.copy_(result)


def waits_for_device(operation: Any, args: Any) -> bool:
    """Whether the host needs a tensor's values to carry out this aten operation."""
    if operation is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.data_dependent_output in operation.tags or torch.Tag.dynamic_output_shape in operation.tags


def _refuse_uncapturable(operation: Any, args: Any) -> None:
    if waits_for_device(operation, args):
        raise NotStatic(f"{operation} makes the host wait for the device")
    if operation is torch.ops.aten.lift_fresh.default and args[0].ndim:
        raise NotStatic("it makes a tensor from a list or an array outside its Static.draw")
