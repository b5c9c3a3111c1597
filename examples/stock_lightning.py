"""Train VITS in a stock Lightning `Trainer` on two ranks: python examples/stock_lightning.py [key=value ...]

It takes such keys as data.path and trainer.max_steps. Lightning averages the ranks' gradients here, so unlike in
`train`, the result depends on their number, and a resume is not exact.
"""

import sys

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from omegaconf import OmegaConf

from tts_trainer import load_config, load_corpus
from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.build import build
from tts_trainer.contract import Batch, ShardContext
from tts_trainer.models.vits import VitsObjective


class Training(LightningModule):
    def __init__(self, objective: VitsObjective, learning_rate: float) -> None:
        super().__init__()
        self.objective, self.learning_rate = objective, learning_rate

    def on_train_start(self) -> None:
        seed_everything(self.global_rank, verbose=False)  # each rank draws its own noise

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)

    def training_step(self, batch: Batch) -> torch.Tensor:
        context = ShardContext.alone(batch, self.objective.model.audio.hop_length, self.global_step, self.global_rank)
        terms = self.objective.losses(batch, context).groups["generator"]
        self.log_dict(dict(terms), prog_bar=True, batch_size=len(batch))
        return torch.stack(list(terms.values())).sum()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate, betas=(0.8, 0.99))


def fit(overrides: list[str]) -> Training:
    # One loss and one optimiser: without discriminators, Lightning's automatic optimisation is enough.
    config = load_config("vits_ms", ["size=tiny", "discriminators=none", "trainer.max_steps=200", *overrides])
    data, settings = load_corpus(config, batch_size=4), OmegaConf.to_container(config, resolve=True)
    seed_everything(config.seed)
    counts = {"symbol_count": len(data.corpus.tokenizer.symbols), "speaker_count": len(data.corpus.speakers)}
    facts = {"audio": AudioSettings(**config.audio), **counts}
    model = build(settings["model"], "model", facts)
    training = Training(build(settings["objective"], "objective", {**facts, "model": model}), config.optimizer.lr)
    trainer = Trainer(
        accelerator="gpu" if torch.cuda.device_count() > 1 else "cpu",
        devices=2,
        strategy="ddp",
        max_steps=config.trainer.max_steps,
        limit_val_batches=0,
        default_root_dir="runs/stock_lightning",
    )
    trainer.fit(training, datamodule=data)
    return training


if __name__ == "__main__":
    fit(sys.argv[1:])
