"""The formats of `export`. Each writes a voice, compares the result with the model, and returns a line to report."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from tts_trainer.errors import TrainerError, UserError
from tts_trainer.export.kokoro import MODEL_FILE, PACKS_FILE, export_kokoro
from tts_trainer.export.piper import export_piper
from tts_trainer.export.sherpa import export_sherpa
from tts_trainer.export.styletts2 import export_styletts2
from tts_trainer.export.vits import compared_by
from tts_trainer.export.weights import Weights
from tts_trainer.voice import Voice
from tts_trainer.voice_files import DESCRIPTION_FILE, read_voice


class Job(NamedTuple):
    voice: Voice
    path: Path
    texts: Sequence[str]  # its run's transcripts, if they are known
    weights: Weights
    speaker: int  # the default, where a format has one


class Format(NamedTuple):
    write: Callable[[Job], str]
    usage: Callable[[Job], str]  # Markdown for the model card


def _piper(job: Job) -> str:
    return f"Wrote {job.path} and {job.path.name}.json. {_within(compared_by(job.voice), export_piper(*job), job)}"


def _piper_usage(job: Job) -> str:
    return f'```sh\npip install piper-tts\npiper -m {shlex.quote(job.path.name)} -f hello.wav -- "Hello."\n```'


def _sherpa(job: Job) -> str:
    difference = export_sherpa(job.voice, job.path, job.texts, job.weights)
    return f"Wrote {job.path}. {_within(compared_by(job.voice), difference, job)}"


def _sherpa_usage(job: Job) -> str:
    options, reads = job.voice.description.synthesis, job.voice.tokenizer.frontend == "espeak"
    lexicon = '    lexicon="lexicon.txt",  # for sherpa-onnx 1, data_dir="espeak-ng-data" instead\n' * reads
    credits = (
        "\n\nespeak-ng-data is part of espeak-ng (GPL 3). The words in lexicon.txt were chosen with wordfreq "
        "(CC BY-SA 4.0)."
    )
    return f"""```python
import sherpa_onnx

vits = sherpa_onnx.OfflineTtsVitsModelConfig(
    model="model.onnx",
    tokens="tokens.txt",
{lexicon}    noise_scale={options["noise"]},
    noise_scale_w={options["duration_noise"]},
)
tts = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits)))
audio = tts.generate("Hello.", sid={job.speaker})
```{credits * reads}"""


def _styletts2(job: Job) -> str:
    difference = export_styletts2(job.voice, job.path, job.texts, job.weights)
    return f"Wrote {job.path} and {job.path.name}.json. {_within('spectra', difference, job)}"


def _styletts2_usage(job: Job) -> str:
    return "Run it in onnxruntime. The JSON has its tables, and tts_trainer's page on exporting describes its inputs."


def _kokoro(job: Job) -> str:
    if (difference := export_kokoro(job.voice, job.path, job.texts, job.weights)) is None:
        return f"Wrote {job.path / PACKS_FILE}. Only the styles differ from the published Kokoro, which plays it."
    return f"Wrote {job.path / PACKS_FILE} and {MODEL_FILE}. {_within('typical spectra', difference, job)}"


def _kokoro_usage(job: Job) -> str:
    model = MODEL_FILE if (job.path / MODEL_FILE).exists() else "kokoro-v1.0.onnx"
    return f"""```python
from kokoro_onnx import Kokoro

samples, rate = Kokoro("{model}", "{PACKS_FILE}").create("Hello.", voice={job.voice.speakers[job.speaker]!r})
```"""


def _folder(job: Job) -> str:
    voice, folder = job.voice, job.path
    if job.weights != "fp32":
        raise UserError(f"weights={job.weights} is for the ONNX formats. A voice folder keeps its weights exactly.")
    voice.save(folder)
    copy, weights = read_voice(folder / DESCRIPTION_FILE), voice.weights()
    read_back = copy.model_weights()
    if copy.description != voice.description or not all(torch.equal(weights[key], read_back[key]) for key in weights):
        raise TrainerError(f"The voice in {folder} does not read back as it was written. Check the disk.")
    return f"Wrote {folder}, and read the same voice back."


def _folder_usage(job: Job) -> str:
    speaker = " speaker=SPEAKER" * (len(job.voice.speakers) > 1)
    return (
        "VOICE is this folder, or its name on the Hugging Face hub. `init_from=VOICE` fine-tunes it.\n\n"
        f'```sh\npython -m tts_trainer synthesize voice=VOICE text="Hello."{speaker} out=hello.wav\n```'
    )


def _within(what: str, difference: float, job: Job) -> str:
    subject = "Its" if job.weights == "fp32" else "Before its weights were rounded, its"
    return f"{subject} {what} {'are' if job.weights == 'fp32' else 'were'} within {difference:.1e} of the model's."


FORMATS = {
    "piper": Format(_piper, _piper_usage),
    "sherpa": Format(_sherpa, _sherpa_usage),
    "onnx": Format(_styletts2, _styletts2_usage),
    "kokoro": Format(_kokoro, _kokoro_usage),
    "voice": Format(_folder, _folder_usage),
}
