"""From where a run begins to the `Run`: its devices, corpus, networks, group of ranks and step plan."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.devices.group import Group, join_group
from tts_trainer.engine.devices.hardware import best_precision, node_devices, require_usable, tuned_torch
from tts_trainer.engine.devices.memory import host_memory_reused
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.startup.beginning import Beginning
from tts_trainer.engine.startup.corpus import open_corpus, with_grown_tables
from tts_trainer.engine.startup.resume import settle
from tts_trainer.engine.startup.setup import build_objective, describe_voice
from tts_trainer.engine.startup.sizing import smallest_plan, with_chosen_batch
from tts_trainer.engine.state.checkpoints import Checkpoints
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.engine.step.building import build_replicas, build_stepper
from tts_trainer.engine.step.kernel_choice import chosen_kernels
from tts_trainer.errors import ConfigError, UserError


@contextmanager
def built_run(
    beginning: Beginning, placement: Placement, heartbeat: Heartbeat, for_training: bool = True
) -> Iterator[Run]:
    """Within the block, torch is set up for this run and its ranks are joined."""
    config, devices = _with_devices(beginning.config, placement)
    folder, stored = RunFolder(config.run_path), beginning.stored
    with ExitStack() as stack:
        stack.enter_context(
            tuned_torch(devices, placement.local_ranks, config.trainer.deterministic, config.trainer.tf32)
        )
        with working_on("checking the corpus"):
            corpus = open_corpus(config, beginning.voice, stored, writes=for_training and not placement.rank)
        config = replace(config, text=config.text.settled(corpus.tokenizer.to_dict()))
        description = describe_voice(config, corpus)
        objective = build_objective(config, description)
        objective.note_fresh(fresh := beginning.fresh_weights(objective))
        if not objective.phases():
            raise ConfigError(f"The recipe {config.recipe} has nothing to train here. Does it need another init_from?")

        replicas = build_replicas(config, objective, corpus, devices)
        with working_on("waiting for the other ranks"):
            group = stack.enter_context(join_group(placement, devices[0], config.trainer.stall_limit))
        _require_same_start(group, config, stored.get("global_step", 0), corpus.fingerprint)
        if devices[0].type == "cpu":
            stack.enter_context(host_memory_reused())
            kernels = config.trainer.graphs != "emulate" and config.trainer.cpu_kernels
            stack.enter_context(chosen_kernels(kernels, *replicas.objectives))
        steps = config.trainer.max_steps if config.trainer.schedule_steps == "auto" else config.trainer.schedule_steps
        stepper, plan = build_stepper(config, replicas, group, steps), smallest_plan(config, corpus)
        run = Run(config, folder, Checkpoints(folder.checkpoints), corpus, plan, description, stepper, heartbeat, fresh)
        if stored:
            run.load_state_dict(
                stored if stored["corpus"] == corpus.fingerprint else with_grown_tables(stored, objective)
            )
            heartbeat.beat(saved_step=run.step)
        del stored
        beginning.release_weights()
        group.broadcast(objective.state_dict().values())  # another CPU may initialise otherwise
        yield with_chosen_batch(run, placement.local_ranks, measure=for_training)


def _with_devices(config: TrainConfig, placement: Placement) -> tuple[TrainConfig, list[torch.device]]:
    """This rank's devices, and the config with the keys that follow from them."""
    on_node = node_devices(config.trainer, placement)
    devices = on_node if config.trainer.strategy == "dp" else [on_node[placement.local_rank]]
    for device in devices:
        require_usable(device)
    return settle(config, None, placement.ranks * len(devices), best_precision(on_node)), devices


def _require_same_start(group: Group, config: TrainConfig, step: int, corpus: str) -> None:
    starts = group.gather((step, config.trainer.precision, corpus, config.seed, config.batch))
    for rank, start in enumerate(starts):
        if start != starts[0]:
            raise UserError(
                f"Ranks 0 and {rank} disagree on the checkpoint (steps {starts[0][0]} and {start[0]}), the precision "
                f"({starts[0][1]} and {start[1]}), the corpus, the seed or the batch. Every node needs the same "
                "command, corpus and trainer.precision, and a run_dir on a shared disk."
            )
