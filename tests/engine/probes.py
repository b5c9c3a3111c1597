"""Callbacks for the tests. Ranks import them by name."""

import json
from pathlib import Path

import torch
from lightning.pytorch import Callback


class Watcher(Callback):
    """Notes what each rank's Trainer says, and the rates of the real updates. It counts steps in its state."""

    def __init__(self, folder: str):
        self.folder, self.steps, self.notes = Path(folder), 0, {"steps": [], "rates": {}, "validated": []}

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state_dict):
        self.steps = state_dict["steps"]

    def on_train_start(self, trainer, pl_module):
        def note_rate(optimizer, *_):
            self.notes["rates"][trainer.global_step] = optimizer.param_groups[0]["lr"]

        trainer.optimizers[0].register_step_pre_hook(note_rate)

    def on_before_backward(self, trainer, pl_module, loss):
        self.notes["loss"] = float(loss.detach())

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.notes["gradient"] = float(optimizer.param_groups[0]["params"][0].grad.norm())

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.steps += 1
        self.notes["steps"].append([trainer.global_step, batch.step + 1, self.steps])
        self.log("rank", float(trainer.global_rank), sync_dist=True)

    def on_validation_end(self, trainer, pl_module):
        self.notes["validated"].append([trainer.global_step, float(trainer.callback_metrics["validation/mel"])])

    def on_train_end(self, trainer, pl_module):
        self.notes["place"] = [trainer.is_global_zero, trainer.local_rank, trainer.world_size, trainer.num_devices]
        self.notes["gathered"] = pl_module.all_gather(torch.tensor(trainer.global_rank)).tolist()
        (self.folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(self.notes))


class StopsOneRank(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == 1 and trainer.global_step == self.step:
            trainer.should_stop = True


class SaysWhatItSees(Callback):
    def on_validation_end(self, trainer, pl_module):
        print(f"A callback sees step {trainer.global_step} and {trainer.callback_metrics['validation/mel']:.4f}")
