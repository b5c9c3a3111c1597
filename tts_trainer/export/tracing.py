"""Tracing a module into an ONNX graph for any length of text, and checking that the graph speaks as the model does."""

import copy
import io
import json
import logging
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tts_trainer.audio.spectra import Magnitudes
from tts_trainer.contract import LANGUAGE, SpeechModel
from tts_trainer.errors import TrainerError, UserError
from tts_trainer.evaluation.acoustics import compare
from tts_trainer.export.texts import trial_tokens
from tts_trainer.files import atomic_write, write_text
from tts_trainer.install import require_extra
from tts_trainer.voice import Voice, check_options, synthesis_options

logger = logging.getLogger(__name__)

SYMBOL_COUNTS = (1, 7, 30, 90)  # of the texts on which a graph is checked
SMALLEST = 1024  # values; rounding a smaller tensor saves nothing
Weights = Literal["fp32", "fp16", "int8"]
Inputs = Mapping[str, Tensor]
# Functions that torch's exporter lacks or gets wrong.
_SPELT_OUT: dict[Any, Callable[..., Tensor]] = {
    Tensor.mT.__get__: lambda x: x.transpose(-1, -2),  # type: ignore[attr-defined]
    Tensor.copysign: lambda x, sign: torch.where(sign < 0, -x.abs(), x.abs()),
    Tensor.hypot: lambda x, y: (x * x + y * y).sqrt(),
    Tensor.atan2: lambda y, x: (
        torch.where(x == 0, math.pi / 2 * y.sign(), (y / x).atan()) + math.pi * (x < 0) * torch.where(y < 0, -1.0, 1.0)
    ),
    Tensor.cumsum: lambda x, dim: x.double().cumsum(dim).to(x.dtype),  # as torch's own does on a CPU
    Tensor.sinc: lambda x: torch.where(x == 0, 1.0, (math.pi * x).sin() / (math.pi * x)),
}


class SpeltOut(TorchFunctionMode):
    """While a graph is traced, some functions are replaced by others that ONNX computes as torch does."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.jit.is_tracing():
            function = _SPELT_OUT.get(function, function)
        return function(*args, **(kwargs or {}))


def trace(graph: nn.Module, example: Inputs, free_axes: Mapping[str, Mapping[int, str]], opset: int) -> bytes:
    """Returns the serialised graph. Torch's newer exporter cannot handle a length that the durations decide."""
    require_extra("onnx", "onnx")
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of its age, and of random nodes; the comparison is the real check
        torch.onnx.export(
            graph,
            tuple(example.values()),
            buffer,
            dynamo=False,
            opset_version=opset,
            input_names=list(example),
            output_names=["output"],
            dynamic_axes=free_axes,
        )
    return buffer.getvalue()


class Measure(NamedTuple):
    name: str
    distance: Callable[[np.ndarray, np.ndarray], float]
    tolerance: float


def _spectra(*waves: np.ndarray) -> Tensor:
    return Magnitudes(256, 256, 64)(torch.from_numpy(np.stack(waves)))


def _spectral_distance(expected: np.ndarray, actual: np.ndarray) -> float:
    ours, theirs = _spectra(expected, actual)
    return float((ours - theirs).norm() / ours.norm())


def _typical_frame_distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """The median over the louder half of the frames. Rounding flips an angle of the source in a few of them."""
    ours, theirs = _spectra(expected, actual)
    levels = ours.norm(dim=0)
    return float(((ours - theirs).norm(dim=0) / levels)[levels >= levels.median()].quantile(0.5))


SAMPLES = Measure("samples", lambda expected, actual: float(np.abs(expected - actual).max()), 1e-3)
# For a decoder that sums pitch into a phase, where rounding shifts the samples and not the sound.
SPECTRA = Measure("spectra", _spectral_distance, 0.02)
TYPICAL_FRAME = Measure("typical spectra", _typical_frame_distance, 0.02)


class Traced(NamedTuple):
    serialized: bytes
    difference: float  # the largest from the model, with float32 weights
    full_size: int  # in bytes, likewise

    def write(self, path: Path, tables: Mapping[str, Any]) -> None:
        """Writes the graph, and beside it the JSON that a runtime reads."""
        with atomic_write(path) as file:
            file.write(self.serialized)
        write_text(path.with_name(f"{path.name}.json"), json.dumps(tables, indent=2, ensure_ascii=False) + "\n")


class Graph(nn.Module):
    """A copy of a voice's model, whose `forward` takes what a runtime gives it.

    A runtime has no input for a condition, so its `speakers` are the voice's variants, in the voice's language.
    """

    family: type[SpeechModel]
    opset: int
    free_axes: Mapping[str, Mapping[int, str]]
    measure: Measure
    allows_for_rounding = False  # whether twice the model's own error in float32 is added to the tolerance
    rows: Tensor  # [speakers], in the model's table
    offsets: Tensor | None  # [speakers, width], if the voice has conditions

    def __init__(self, voice: Voice, with_languages: bool = False) -> None:
        super().__init__()
        self._require_exportable(voice)
        self.voice, self.options = voice, check_options(voice.model, voice.description.synthesis)
        self.model: Any = copy.deepcopy(voice.model).cpu().float()
        variants, learnt = voice.description.variants(with_languages), voice.description.named_conditions
        language = {LANGUAGE: voice.tokenizer.language} if voice.tokenizer.language in learnt.get(LANGUAGE, ()) else {}
        self.speakers, rows, offsets = list(variants), [], []
        for speaker, conditions in variants.values():
            rows.append(voice.speaker_id(speaker))
            offsets.append(voice.offset(rows[-1], strength=1.0, **language | conditions))
        tensors = [offset.cpu().float() for offset in offsets if isinstance(offset, Tensor)]
        self.register_buffer("rows", torch.tensor(rows))
        self.register_buffer("offsets", torch.cat(tensors) if tensors else None)

    def _require_exportable(self, voice: Voice) -> None:
        if not isinstance(voice.model, self.family):
            raise UserError(
                f"This format is for {self.family.__name__}. Use format=piper or format=sherpa for VITS, format=onnx "
                "for StyleTTS 2, format=kokoro for Kokoro, and format=voice for any voice."
            )
        if reason := voice.model.reason_it_cannot_speak():
            raise UserError(reason)
        if not voice.speakers:
            raise UserError("The export speaks by speaker, and this voice knows none. Fine-tune it first.")
        if added := self.further_inputs(type(voice.model)):
            raise UserError(
                f"{type(voice.model).__name__} takes {', '.join(added)}, for which this format has no input. Use "
                "format=voice. A column in model.conditions can be exported, as a speaker for each of its names."
            )

    def further_inputs(self, kind: type[SpeechModel]) -> list[str]:
        """Returns what a subclass takes and the family does not."""
        return [name for name in synthesis_options(kind) if name not in synthesis_options(self.family)]

    def variant(self, speaker: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the model's speaker [1] and its further options, for one of the graph's `speakers`."""
        return (speaker, {}) if self.offsets is None else (self.rows[speaker], {"offset": self.offsets[speaker]})

    def inputs(self, tokens: Tensor, speaker: int) -> Inputs:
        """Returns the arguments of `forward` for a sentence, by their names in the graph."""
        raise NotImplementedError

    def original(self, tokens: Tensor, speaker: int) -> Tensor:
        """Returns the model's own speech for that sentence."""
        raise NotImplementedError


@torch.no_grad()
def export_graph(graph: Graph, texts: Sequence[str], weights: Weights) -> Traced:
    """Traces the graph, checks it, and stores its weights as asked. Their error is measured on `texts`."""
    full = trace(graph.eval(), graph.inputs(torch.zeros(21, dtype=torch.long), 0), graph.free_axes, graph.opset)
    difference = _largest_difference(graph, full)
    logger.info("With float32 weights, the graph's %s are within %.1e of the model's.", graph.measure.name, difference)
    if weights == "fp32":
        return Traced(full, difference, len(full))
    smaller = _narrowed(full, weights)
    runs, distortions, stretches = (_runner(full), _runner(smaller)), [], []
    for index, tokens in enumerate(trial_tokens(graph.voice, texts)):
        exact, rounded = (run(graph.inputs(torch.tensor(tokens), index % len(graph.speakers))) for run in runs)
        if not np.isfinite(rounded).all():
            raise TrainerError(f"With weights={weights} this voice gives non-finite samples. Use weights=fp32.")
        distortions.append(compare(rounded, exact, graph.voice.sample_rate).cepstral_db)
        stretches.append(abs(len(rounded) / len(exact) - 1))
    logger.info(
        "With %s weights the file has %.1f MB in place of %.1f. Over %d sentences its speech differs from float32's by "
        "a mel-cepstral distortion of %.2f dB, and by up to %.1f%% in length.",
        *(weights, len(smaller) / 1e6, len(full) / 1e6, len(distortions), fmean(distortions), 100 * max(stretches)),
    )
    return Traced(smaller, difference, len(full))


def _runner(serialized: bytes) -> Callable[[Inputs], np.ndarray]:
    session = require_extra("onnxruntime", "onnx").InferenceSession(serialized, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {name: value.numpy() for name, value in inputs.items()})[0].ravel()


def _largest_difference(graph: Graph, serialized: bytes) -> float:
    """Compares the export with the model on several lengths and speakers. Raises TrainerError past the tolerance."""
    rng, worst, tokenizer, run = np.random.default_rng(0), 0.0, graph.voice.tokenizer, _runner(serialized)
    symbols = tokenizer.symbols[len(tokenizer.reserved) :]
    for index, count in enumerate(SYMBOL_COUNTS):
        sentence = [symbols[row] for row in rng.integers(len(symbols), size=count)]
        tokens = torch.tensor(tokenizer.ids([sentence])[: graph.model.max_tokens])
        speaker = (-1 - index) % len(graph.speakers)
        expected, actual = graph.original(tokens, speaker).numpy(), run(graph.inputs(tokens, speaker))
        difference = graph.measure.distance(expected, actual) if expected.shape == actual.shape else np.inf
        allowed = graph.measure.tolerance
        if graph.allows_for_rounding and difference > allowed:
            precise = copy.deepcopy(graph).double().original(tokens, speaker).float().numpy()
            allowed += 2 * graph.measure.distance(expected, precise) if precise.shape == expected.shape else 0
        if not difference <= allowed:
            raise TrainerError(
                f"The export was discarded: for {len(tokens)} tokens it gives {actual.size} samples against the "
                f"model's {expected.size}, differing by {difference:.2g}. Please report this with your torch version."
            )
        worst = max(worst, difference)
    return worst


def _narrowed(serialized: bytes, weights: Weights) -> bytes:
    """Only the storage changes: a runtime widens the weights as it loads, and computes in float32."""
    onnx = require_extra("onnx", "onnx")
    model, node = onnx.load_from_string(serialized), onnx.helper.make_node
    stored, widening = [], []
    for tensor in model.graph.initializer:
        name, values = tensor.name, onnx.numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.ndim < 2 or values.size < SMALLEST:
            stored.append((values, name))
        elif weights == "fp16":
            stored.append((values.astype(np.float16), f"{name}.fp16"))
            widening.append(node("Cast", [f"{name}.fp16"], [name], to=onnx.TensorProto.FLOAT))
        else:  # onnxruntime folds Cast and Mul into a constant, and would run DequantizeLinear at every call
            peaks = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
            scales = np.where(peaks > 0, peaks / 127, 1).astype(np.float32)
            stored += [((values / scales).round().astype(np.int8), f"{name}.int8"), (scales, f"{name}.scales")]
            widening.append(node("Cast", [f"{name}.int8"], [f"{name}.steps"], to=onnx.TensorProto.FLOAT))
            widening.append(node("Mul", [f"{name}.steps", f"{name}.scales"], [name]))
    graph = model.graph
    initializers = [onnx.numpy_helper.from_array(*item) for item in stored]
    graph.CopyFrom(
        onnx.helper.make_graph([*widening, *graph.node], graph.name, graph.input, graph.output, initializers)
    )
    return bytes(model.SerializeToString())
