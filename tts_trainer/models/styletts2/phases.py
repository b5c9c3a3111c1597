"""The phases of StyleTTS 2's training, and the networks that each one trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tts_trainer.contract import Phase
from tts_trainer.errors import suggest
from tts_trainer.models.styletts2.synthesizer import TrainingStage

ACOUSTIC = ("text_encoder", "acoustic_encoder", "decoder")
PROSODIC = ("plbert", "plbert_projection", "predictor", "prosodic_encoder", "speaker_styles")
JOINT = (*PROSODIC, "diffusion", "acoustic_encoder", "decoder")
FINETUNED = ("aligner", *ACOUSTIC, *PROSODIC)
SCHEDULED = (*FINETUNED, "diffusion")  # the generator's parts that train only where a plan names them


@dataclass(frozen=True)
class PhasePlan:
    stage: str  # each stage has its own optimiser state and settings
    trains: tuple[str, ...]
    discriminators: bool = False
    use_slm_loss: bool = True  # feature matching on the speech LM
    slm_pass: bool = False  # a second pass, for the SLM adversarial loss

    @property
    def needs(self) -> TrainingStage:
        """The stage that the model must have reached before this phase."""
        return {"stage2": TrainingStage.ACOUSTICS, "finetune": TrainingStage.PROSODY}.get(
            self.stage, TrainingStage.NONE
        )

    @property
    def reaches(self) -> TrainingStage:
        """The stage that the model has reached once this phase has begun."""
        stages = {
            "decoder": TrainingStage.ACOUSTICS,
            "predictor": TrainingStage.PROSODY,
            "diffusion": TrainingStage.DIFFUSION,
        }
        return max((stage for part, stage in stages.items() if part in self.trains), default=TrainingStage.NONE)


PLANS = {  # in the order in which they run
    "aligner": PhasePlan("aligner", ("aligner",)),
    "acoustic": PhasePlan("stage1", ACOUSTIC, use_slm_loss=False),
    "tma": PhasePlan("stage1", (*ACOUSTIC, "aligner"), discriminators=True),
    "prosody": PhasePlan("stage2", PROSODIC),
    "diffusion": PhasePlan("stage2", (*PROSODIC, "diffusion"), discriminators=True),
    "joint": PhasePlan("stage2", JOINT, discriminators=True, slm_pass=True),
    "finetune": PhasePlan("finetune", FINETUNED, discriminators=True),
    "finetune_diffusion": PhasePlan("finetune", (*FINETUNED, "diffusion"), discriminators=True),
    "finetune_joint": PhasePlan("finetune", (*FINETUNED, "diffusion"), discriminators=True, slm_pass=True),
}

PartSettings = Mapping[str, Mapping[str, Any]]
OPTIMIZER_KEYS = ("lr", "betas", "eps", "weight_decay")


def schedule(shares: Mapping[str, float], stage_settings: Mapping[str, PartSettings]) -> list[Phase]:
    """Returns the phases that have a share of the run."""
    stages = list(dict.fromkeys(plan.stage for plan in PLANS.values()))
    require_known("phase", shares, list(PLANS))
    require_known("stage", stage_settings, stages)
    for part_settings in stage_settings.values():
        for settings in part_settings.values():
            require_known("optimiser setting", settings, OPTIMIZER_KEYS)
    if min(shares.values(), default=0) < 0 or not any(shares.values()):
        raise ValueError("phases must give some phase a share above zero, and none a share below")

    phases: list[Phase] = []
    for name, plan in PLANS.items():
        if shares.get(name):
            new_stage = bool(phases) and PLANS[phases[-1].name].stage != plan.stage
            phases.append(Phase(name, shares[name], stage_settings.get(plan.stage, {}), fresh_optimizers=new_stage))
    return phases


def with_rate_at_most(phase: Phase, part: str, rate: float) -> Phase:
    own = phase.part_settings.get(part, {})
    return replace(phase, part_settings={**phase.part_settings, part: {**own, "lr": min(rate, own.get("lr", rate))}})


def require_known(kind: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r}. {suggest(name, known)}")
