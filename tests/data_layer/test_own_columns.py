"""Further columns, arrays and sampling weights, from the config to a batch."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import Dataset

from tests.data_layer.corpora import TEXTS, found, prepare, simple_corpus, survey, write, write_clip
from tts_trainer import load_config, load_corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.errors import ConfigError, DataError

MOODS = ["sad", "calm", "glad"]
NAMES = ["mood", "age", "snr", "energy"]


class OnlyQuestions:
    def __call__(self, corpus):
        return [corpus.train.text(index).endswith("?") for index in range(len(corpus.train))]


class TooFew:
    def __call__(self, corpus):
        return [1.0]


@pytest.fixture
def table(tmp_path):
    rows = ["file,speaker,text,mood,age,snr"]
    for index in range(6):
        write_clip(tmp_path / f"wavs/c{index}.wav", 0.6 + 0.1 * index)
        np.save(tmp_path / f"wavs/c{index}.energy.npy", np.full((index + 1, 2), index + 0.5))
        rows.append(f'wavs/c{index}.wav,anna,"{TEXTS[index]}",{MOODS[index % 3]},{30 + index},{index}.25')
    return write(tmp_path / "metadata.csv", "\n".join(rows))


def assert_each_clip_has_its_own(batch, labels):
    indices = [int(Path(name).stem[1:]) for name in batch.clips]
    assert [labels["mood"][mood] for mood in batch.extras["mood"]] == [MOODS[index % 3] for index in indices]
    assert batch.extras["age"].tolist() == [30 + index for index in indices]
    assert batch.extras["snr"].tolist() == [index + 0.25 for index in indices]
    assert batch.extras["energy_lengths"].tolist() == [index + 1 for index in indices]
    assert batch.extras["energy"].sum((1, 2)).tolist() == [2 * (index + 1) * (index + 0.5) for index in indices]


def test_columns_and_arrays_reach_the_batch(table):
    corpus = prepare(table, extras=NAMES)
    assert_each_clip_has_its_own(corpus.train.batch(range(5)), corpus.labels)


def test_one_call_gives_datasets_and_a_data_module(table):
    data = load_corpus(
        load_config("vits_ms", ["size=tiny", f"data.path={table}", f"data.extras={NAMES}"]), batch_size=5
    )
    assert isinstance(data, LightningDataModule) and isinstance(data.train_dataset, Dataset)
    (batch,), (held_out,) = data.train_dataloader(), data.val_dataloader()
    assert len({*batch.clips, *held_out.clips}) == 6
    assert_each_clip_has_its_own(batch, data.corpus.labels)
    trained_on = data.corpus.train.batch(range(5))
    assert torch.equal(batch.waves, trained_on.waves) and torch.equal(batch.tokens, trained_on.tokens)


def test_a_value_that_does_not_fit_costs_its_row(table):
    write(table, table.read_text().replace(",31,", ",old,"))
    np.save(table.parent / "wavs/c2.energy.npy", np.zeros((3, 5)))
    (table.parent / "wavs/c3.energy.npy").unlink()
    result = survey(table, extras=NAMES)
    assert [index for index in range(6) if "bad_extra" in found(result, f"c{index}.wav")] == [1, 2, 3]
    with pytest.raises(ConfigError, match="no column of that name"):
        survey(table, extras=["pace"])


def test_an_array_that_changes_is_noticed(table):
    corpus = prepare(table, extras=NAMES)
    for index in range(6):
        np.save(table.parent / f"wavs/c{index}.energy.npy", np.zeros((1, 2)))
    assert prepare(table, extras=NAMES).fingerprint != corpus.fingerprint
    assert_each_clip_has_its_own(corpus.train.batch(range(5)), corpus.labels)  # from the packs
    shutil.rmtree(corpus.index.path.parent / "arrays")
    with pytest.raises(DataError, match="has changed since it was checked"):
        corpus.train.batch([0])


def drawn(corpus):
    plan = StepPlan(corpus.train, seed=0, shard_seconds=3, shards=2)
    return [index for step in range(200) for shard in plan.step(step).shards for index in shard.indices]


def test_sampling_by_speaker_evens_them_out(tmp_path):
    manifest = simple_corpus(tmp_path, 21, ["anna"] * 6 + ["ben"])
    corpus = prepare(manifest, sampling={"_target_": "tts_trainer.data.sampling.BySpeaker"})
    counts = Counter(corpus.train.speakers[drawn(corpus)].tolist())
    assert counts[1] / counts[0] == pytest.approx(1, abs=0.1)


def test_sampling_weights_can_be_ones_own(tmp_path):
    manifest = simple_corpus(tmp_path, 18)
    corpus = prepare(manifest, sampling={"_target_": f"{__name__}.OnlyQuestions"})
    assert {corpus.train.text(index) for index in drawn(corpus)} == {"Is it you?"}
    with pytest.raises(ConfigError, match=r"weights of shape \[1\]"):
        prepare(manifest, sampling={"_target_": f"{__name__}.TooFew"})
