"""Every recipe on the stand-in, through the command's own entry. `test_commands.py` runs this file.

The card decides the precision, as it does for users: fp16 on a T4, and bf16 on an A100.
"""

from dataclasses import replace

import pytest
import soundfile
import torch

from tests.cuda.check_verbs import on_the_card
from tests.cuda.standin import ROOT
from tests.models.styletts2 import small, small_kokoro
from tests.models.vits.batches import SMALL_PAPER
from tests.support import command, untrained_voice
from tts_trainer import Voice
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.engine.step.optim import LossScale
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.models.vits.model import TRAINING_ONLY
from tts_trainer.voice_files import write_voice

HALF = "bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16"
TEXT = "ab cab"
COMMON = ["data.workers=0", "trainer.max_restarts=0", "log.sample_speakers=1", "batch={seconds:1.3,shards:1}"]
LETTERS = ["text.frontend=characters"]
VITS = ["size=tiny", "model.text_encoder={channels:16,layers:1}", "model.posterior_encoder.layers=1", *LETTERS]
PAPER = [*SMALL_PAPER, "model.text_encoder.layers=1", "model.posterior_encoder.layers=1", "model.flow.layers=1"]
STYLETTS2 = [*small.SMALL, *LETTERS]
PLBERT = [item for item in STYLETTS2 if item.startswith(("size=", "model.plbert=", "text."))]


def case(*overrides, steps=4, start=None, corpus="pair", speaks=True):
    """`start` names a published voice, or the case whose run this one starts from."""
    return {"overrides": overrides, "steps": steps, "start": start, "corpus": corpus, "speaks": speaks}


CASES = {  # a recipe, and after a space what is special
    "vits": case(*VITS, corpus="solo"),
    "vits_ms": case(*PAPER, *LETTERS, "objective.discriminators_from=0.5"),
    "vits2": case(*VITS),
    "vits_fast": case(*VITS),
    "vits_digits": case(*VITS),
    "vits_direct": case(*VITS),
    "vits_recover": case(start="piper", corpus="solo"),
    "vits_finetune": case(start="piper", steps=6),
    "vits_finetune trained": case("choices.prior=trained", start="piper", steps=6),
    "vits_finetune adversarial": case(
        "choices={objective:adversarial,source:grafted,recovery:full}", SMALL_PAPER[-1], start="piper", steps=8
    ),
    "kokoro_finetune": case(*small_kokoro.SMALL_OBJECTIVE, "choices.last_phase=everything", start="kokoro", steps=14),
    "plbert": case(*PLBERT, "data.validation_share=0.3", corpus="texts", speaks=False),
    "styletts2": case(*small.with_generator("hifigan"), *LETTERS, corpus="solo", steps=6),
    "styletts2_ms": case(*STYLETTS2, steps=6),
    "styletts2_digits": case(
        *(item for item in small.with_generator("filter") if not item.startswith(("objective.disc", "objective.adv"))),
        *LETTERS,
        steps=6,
    ),
    "styletts2_stage1": case(*STYLETTS2, speaks=False),
    "styletts2_stage2": case(*STYLETTS2, start="styletts2_stage1"),
    "styletts2_finetune": case(*STYLETTS2, start="styletts2_ms"),
}


def write_sources(home):
    """Writes the corpora and the published voices that the cases name."""
    small.write_corpus(home / "pair"), small.write_corpus(home / "solo", speakers=["ann"])
    (home / "texts").write_text("".join(f"{'abc cab ' * (1 + index % 3)}{'!' * index}\n" for index in range(12)))
    small_kokoro.small_kokoro().save(home / "kokoro")
    voice = untrained_voice("vits", [*PAPER, *LETTERS], ["her"], TEXT)
    weights = {name: item for name, item in voice.weights().items() if not name.startswith(TRAINING_ONLY)}
    write_voice(home / "piper", replace(voice.description, untrained=list(TRAINING_ONLY)), weights)
    return home


def last_checkpoint(folder):
    return read_checkpoint(max(folder.glob("checkpoints/*.ckpt")))


def arguments(home, name, folder):
    given = CASES[name]
    corpus = home / given["corpus"]
    places = [f"data.path={corpus / 'metadata.csv' if corpus.is_dir() else corpus}", f"run_dir={folder}"]
    if given["start"]:
        places.append(f"init_from={home / given['start']}")
    return [f"recipe={name.split()[0]}", *given["overrides"], *COMMON, *places]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("recipes"))


@pytest.fixture(scope="module")
def trained(home):
    """Trains a case in two halves, once, and returns for each of its phases whether a step skipped no update."""
    updated, step, start_scale = {}, Stepper.step, LossScale.for_precision

    def train(name):
        def watched(stepper, loaded):
            assert all(item.is_cuda for item in stepper.replicas.primary.parameters())
            phases = updated.setdefault(name, dict.fromkeys((phase.name for phase in stepper.timeline.phases), False))
            skips, outcome = replace(stepper.skips), step(stepper, loaded)
            phases[stepper.timeline.phase_at(loaded.step).name] |= stepper.skips == skips
            return outcome

        if name in updated:
            return updated[name]
        if CASES[name]["start"] in CASES:
            train(CASES[name]["start"])
        steps = CASES[name]["steps"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Stepper, "step", watched)
            if HALF == "fp16":  # the loss scale would take more steps to come down than these runs have
                patch.setattr(LossScale, "for_precision", lambda name: replace(start_scale(name), value=4.0))
            for stop in (steps // 2, steps):
                length = f"trainer={{max_steps:{stop},schedule_steps:{steps},rehearse:false}}"
                assert command(*arguments(home, name, home / name), length) == 0
        return updated[name]

    return train


def test_no_recipe_is_left_out():
    recipes = {path.stem for path in (ROOT / "recipes").glob("*.yaml") if "_cpu" not in path.stem}
    assert {name.split()[0] for name in CASES} == recipes


@pytest.mark.parametrize("name", CASES)
def test_it_updates_in_every_phase_resumes_and_speaks(home, trained, name, tmp_path):
    phases = trained(name)
    assert phases == dict.fromkeys(phases, True)
    stored = last_checkpoint(home / name)
    assert (stored["global_step"], stored["config"]["trainer"]["precision"]) == (CASES[name]["steps"], HALF)
    assert not stored["skips"]["non_finite"]
    assert all(weight.isfinite().all() for weight in stored["state_dict"].values())
    if CASES[name]["speaks"]:
        out = tmp_path / "speech.wav"
        assert on_the_card("synthesize", f"voice={home / name}", f"text={TEXT}", "speaker=ann", f"out={out}")
        assert soundfile.read(out)[0].std() > 0


def test_a_teacher_trains_and_reads_on_the_card(home, tmp_path, monkeypatch):
    devices, synthesize = set(), Voice.synthesize

    def watched(voice, *words, **options):
        devices.add((voice.description.family, next(voice.model.parameters()).device.type))
        return synthesize(voice, *words, **options)

    monkeypatch.setattr(Voice, "synthesize", watched)
    (tmp_path / "texts.txt").write_text(TEXT)
    own = [*small_kokoro.SMALL_OBJECTIVE[:3], f"init_from='{home / 'kokoro'}'", "log.sample_speakers=0", COMMON[-1]]
    teacher = *(f"+teacher.overrides.{item}" for item in own), "+teacher.overrides.trainer={max_steps:6,rehearse:false}"
    run = *arguments(home, "vits_finetune", tmp_path / "run"), f"data.extra_texts={tmp_path / 'texts.txt'}", *teacher
    assert command(*run, "teacher.minutes=0.001", "trainer={max_steps:3,rehearse:false}") == 0
    assert devices == {("styletts2", "cuda"), ("vits", "cuda")}
    assert last_checkpoint(tmp_path / "run" / "teacher")["config"]["trainer"]["precision"] == HALF
