"""A checked corpus for a Lightning `Trainer` or a loop of one's own. `train` uses the step plan instead."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningDataModule
from omegaconf import DictConfig
from torch.utils.data import DataLoader, WeightedRandomSampler

from tts_trainer.config.compose import train_settings
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.dataset import ClipDataset, Example
from tts_trainer.engine.startup.corpus import open_corpus
from tts_trainer.engine.startup.init_from import inherit, open_initial
from tts_trainer.voice import Voice


class CorpusDataModule(LightningDataModule):
    """Its loaders yield `contract.Batch`. `corpus` has the tokenizer, the speakers and the tables of labels."""

    def __init__(self, corpus: Corpus, batch_size: int = 16, workers: int = 0) -> None:
        super().__init__()
        self.corpus, self.batch_size, self.workers = corpus, batch_size, workers
        self.train_dataset, self.validation_dataset = ClipDataset(corpus.train), ClipDataset(corpus.validation)

    def train_dataloader(self) -> DataLoader[Example]:
        """Shuffled, or drawn by the weights of `data.sampling`."""
        dataset, weights = self.train_dataset, self.corpus.train.weights
        sampler = None if weights is None else WeightedRandomSampler(weights.tolist(), len(dataset))
        return self._loader(dataset, shuffle=sampler is None, sampler=sampler)

    def val_dataloader(self) -> DataLoader[Example]:
        return self._loader(self.validation_dataset)

    def _loader(self, dataset: ClipDataset, **order: Any) -> DataLoader[Example]:
        return DataLoader(dataset, self.batch_size, num_workers=self.workers, collate_fn=dataset.collate, **order)


def load_corpus(
    config: DictConfig | Mapping[str, Any], *, voice: Voice | None = None, batch_size: int = 16, workers: int = 0
) -> CorpusDataModule:
    """Checks the corpus of a training config as `check` does, and returns it. Raises DataError where `check` would.

    With a `voice`, or else with `init_from`, the batches have that voice's audio settings, conditions and ids.
    """
    settings, base = train_settings(config), None
    if voice:
        settings, base = inherit(settings, voice.description), voice.description
    elif settings.init_from:
        settings, initial = open_initial(settings)
        base = initial.description
    corpus = open_corpus(settings, base, {})
    return CorpusDataModule(corpus, batch_size, workers)
