"""Which networks each phase trains. The losses follow from that: see `objective.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tts_trainer.contract import Phase
from tts_trainer.errors import suggest
from tts_trainer.models.styletts2.model import Skill

ACOUSTIC = ("text_encoder", "acoustic_encoder", "decoder")
PROSODIC = ("plbert", "plbert_projection", "predictor", "prosodic_encoder", "speaker_styles")
JOINT = (*PROSODIC, "diffusion", "acoustic_encoder", "decoder")
FINETUNED = ("aligner", *ACOUSTIC, *PROSODIC)


@dataclass(frozen=True)
class Plan:
    stage: str  # each stage has its own optimiser state and settings
    trains: tuple[str, ...]
    discriminators: bool = False
    hears_speech_lm: bool = True  # whether the wave has the speech LM's feature loss
    adversarial_pass: bool = False

    @property
    def needs(self) -> Skill:
        """What the model must have learned before."""
        return {"stage2": Skill.ACOUSTICS, "finetune": Skill.PROSODY}.get(self.stage, Skill.NONE)

    @property
    def teaches(self) -> Skill:
        skills = {"decoder": Skill.ACOUSTICS, "predictor": Skill.PROSODY, "diffusion": Skill.DIFFUSION}
        return max((skill for part, skill in skills.items() if part in self.trains), default=Skill.NONE)


PLANS = {  # in the order in which they run
    "aligner": Plan("aligner", ("aligner",)),
    "acoustic": Plan("stage1", ACOUSTIC, hears_speech_lm=False),
    "tma": Plan("stage1", (*ACOUSTIC, "aligner"), discriminators=True),
    "prosody": Plan("stage2", PROSODIC),
    "diffusion": Plan("stage2", (*PROSODIC, "diffusion"), discriminators=True),
    "joint": Plan("stage2", JOINT, discriminators=True, adversarial_pass=True),
    "finetune": Plan("finetune", FINETUNED, discriminators=True),
    "finetune_diffusion": Plan("finetune", (*FINETUNED, "diffusion"), discriminators=True),
    "finetune_joint": Plan("finetune", (*FINETUNED, "diffusion"), discriminators=True, adversarial_pass=True),
}

PartSettings = Mapping[str, Mapping[str, Any]]
OPTIMIZER_KEYS = ("lr", "betas", "eps", "weight_decay")


def schedule(
    shares: Mapping[str, float], stage_settings: Mapping[str, PartSettings], parts: Sequence[str]
) -> list[Phase]:
    """The phases that have a share of the run."""
    stages = list(dict.fromkeys(plan.stage for plan in PLANS.values()))
    require_known("phase", shares, list(PLANS))
    require_known("stage", stage_settings, stages)
    for part_settings in stage_settings.values():
        require_known("part", part_settings, parts)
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
