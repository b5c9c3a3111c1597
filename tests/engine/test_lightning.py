"""What callbacks see and can do, on one rank."""

import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch import callbacks as stock
from lightning.pytorch.callbacks import LambdaCallback

from tts_trainer import load_config, train
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.errors import ConfigError, Stopped

TOY = Path(__file__).parents[2] / "examples" / "toy_family"
STOCK = "lightning.pytorch.callbacks"


@pytest.fixture
def run(tmp_path, spoken_corpus):
    """Trains the toy family with these callbacks, and returns its last checkpoint."""

    def run(callbacks, *overrides, name="run"):
        settings = [
            *(f"data.path={spoken_corpus}", f"run_dir={tmp_path / name}", "data.workers=0", "batch.seconds=2"),
            *("batch.shards=2", "data.validation_share=0.3", "trainer.accelerator=cpu", "trainer.rehearse=false"),
            *("trainer.max_steps=6", "trainer.schedule_steps=6", "log.sample_speakers=0", "logger=none"),
        ]
        folder = train(load_config("toy", [*settings, *overrides], TOY), callbacks=callbacks)
        return read_checkpoint(max((folder / "checkpoints").glob("*.ckpt")))

    return run


def at_step(step, action, hook="on_train_batch_start"):
    """Acts once, when `step` steps are done."""
    return LambdaCallback(**{hook: lambda trainer, module, *_: trainer.global_step == step and action(trainer, module)})


def same(first, second, prefix=""):
    weights = first["state_dict"]
    return all(torch.equal(weights[name], second["state_dict"][name]) for name in weights if name.startswith(prefix))


def test_the_hooks_run_in_lightnings_order_and_change_nothing(run):
    calls = []
    names = [name for name in vars(Callback) if name.startswith("on_") or name in ("setup", "teardown")]
    hooks = {name: lambda *_, name=name, **__: calls.append(name) for name in names}
    recorder = type("Recorder", (Callback,), hooks)()
    run([recorder], "trainer.max_steps=1")
    rounds = calls.count("on_validation_batch_start")
    assert rounds > 1
    assert [name.removeprefix("on_") for name in calls] == [
        *("setup", "fit_start", "train_start", "train_epoch_start", "train_batch_start"),
        *("before_backward", "before_backward", "after_backward", "before_optimizer_step", "before_zero_grad"),
        *("train_batch_end", "validation_start", "validation_epoch_start"),
        *("validation_batch_start", "validation_batch_end") * rounds,
        *("validation_epoch_end", "validation_end", "save_checkpoint"),
        *("train_epoch_end", "train_end", "fit_end", "teardown"),
    ]
    calls.clear()
    watched = run([recorder])
    assert calls[:3] == ["setup", "on_load_checkpoint", "on_fit_start"]
    assert same(watched, run([], name="plain"))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_optimiser_hook_sees_the_true_gradient(run, precision):
    norms, logged = [], []

    def measure(trainer, module, optimizer):
        if optimizer is trainer.optimizers[0]:
            norms.append(float(torch.nn.utils.get_total_norm([p.grad for p in module.objective.model.parameters()])))

    def note(trainer, module, outputs, *_):
        if "gradient_norm/generator" in outputs["metrics"]:
            logged.append((norms[-1], float(trainer.callback_metrics["gradient_norm/generator"])))

    run([LambdaCallback(on_before_optimizer_step=measure, on_train_batch_end=note)], f"trainer.precision={precision}")
    assert logged
    assert all(seen == pytest.approx(norm, rel=1e-4) for seen, norm in logged)


def test_a_changed_rate_scales_the_schedule_from_then_on_and_across_a_resume(run):
    def halve(trainer, _):
        for optimizer in trainer.optimizers:
            optimizer.param_groups[0]["lr"] /= 2

    changed = run([at_step(3, halve, "on_train_batch_end")], "trainer.max_steps=3")
    changed = run([at_step(3, halve, "on_train_batch_end")])
    run([], "trainer.max_steps=3", name="reference")
    assert same(changed, run([], "optimizer.lr=5e-3", name="reference"))
    assert not same(changed, run([], name="plain"))


def test_a_change_outlasts_its_callback_and_a_resume_says_so(run, capsys):
    freezing = at_step(1, lambda _, module: module.objective.model.decoder.requires_grad_(False))
    before = run([freezing], "trainer.max_steps=2")
    assert same(before, run([]), "model.decoder.")
    assert "tensors frozen, such as model.decoder." in capsys.readouterr().out


def test_a_freeze_holds_across_a_resume_and_a_change_of_phase_until_it_is_lifted(run):
    def setting(value):
        return lambda _, module: module.objective.model.decoder.requires_grad_(value)

    callbacks = [at_step(1, setting(False)), at_step(5, setting(True))]
    before = run(callbacks, "trainer.max_steps=1")
    run(callbacks, "trainer.max_steps=3")
    frozen = run(callbacks, "trainer.max_steps=5")
    assert same(before, frozen, "model.decoder.")
    assert not same(before, frozen, "model.symbols.")
    assert not same(before, frozen, "critic.")
    assert not same(frozen, run(callbacks), "model.decoder.")


@pytest.mark.parametrize(("interval", "expected"), [("null", [4, 7]), ("3", [3, 6, 7])])
def test_validation_follows_its_own_interval_or_the_saves(run, tmp_path, interval, expected):
    steps = []
    noting = LambdaCallback(on_validation_end=lambda trainer, _: steps.append(trainer.global_step))
    run([noting], f"trainer.validate_every_steps={interval}", "checkpoint.every_steps=4", "trainer.max_steps=7")
    assert steps == expected
    assert sorted(path.stem[-1] for path in (tmp_path / "run" / "checkpoints").iterdir()) == ["4", "7"]


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_validation_batch_start"])
def test_sigterm_saves_and_is_not_lightnings_to_handle(run, tmp_path, hook):
    with pytest.raises(Stopped):
        run([at_step(2, lambda *_: signal.raise_signal(signal.SIGTERM), hook)], "trainer.validate_every_steps=2")
    assert read_checkpoint(tmp_path / "run" / "checkpoints" / "step_00000002.ckpt")["scores"].keys() == {2}


def test_what_a_callback_adds_to_a_checkpoint_comes_back_if_it_is_plain(run, capsys):
    found = {}
    callback = LambdaCallback(
        on_save_checkpoint=lambda _, __, checkpoint: checkpoint.update(mine=torch.ones(2), odd=Path("x")),
        on_load_checkpoint=lambda _, __, checkpoint: found.update(checkpoint),
    )
    run([callback], "trainer.max_steps=2")
    assert "lacks a callback's odd" in capsys.readouterr().err
    run([callback])
    assert (found["mine"].tolist(), found["global_step"], "odd" in found) == ([1, 1], 2, False)


def test_a_callback_can_save_a_whole_checkpoint_of_its_own(run, tmp_path):
    saving = at_step(2, lambda trainer, _: trainer.save_checkpoint(tmp_path / "mine.ckpt"), "on_train_batch_end")
    run([saving])
    mine, regular = read_checkpoint(tmp_path / "mine.ckpt"), run([], "trainer.max_steps=2", name="plain")
    assert same(mine, regular)
    assert mine.keys() >= regular.keys()


def test_stock_monitors_and_the_summary_work(run, tmp_path):
    run([stock.DeviceStatsMonitor(), stock.ModelSummary()], "logger=csv", "log.every_steps=2")
    assert "cpu_percent" in (tmp_path / "run" / "csv" / "metrics.csv").read_text()


def test_a_stop_before_the_first_step_is_reported(run, capsys):
    with pytest.raises(ValueError, match="empty"):  # there is no checkpoint to read
        run([LambdaCallback(on_train_start=lambda trainer, _: setattr(trainer, "should_stop", True))])
    assert "before the first step" in capsys.readouterr().out


def test_a_misspelt_monitor_costs_no_step_and_names_the_figures(run, tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'validation/mel'"):
        run([stock.EarlyStopping("validation/mell")], "trainer.validate_every_steps=2")
    assert (tmp_path / "run" / "checkpoints" / "step_00000002.ckpt").exists()


class EachEpoch(Callback):
    def on_train_epoch_end(self, trainer, pl_module): ...


class OddState(Callback):
    def state_dict(self):
        return {"path": Path()}


@pytest.mark.parametrize(
    ("given", "override", "advice"),
    [
        ([], f"+callbacks.a._target_={STOCK}.ModelCheckpoint", "checkpoint.every_steps"),
        ([], f"+callbacks.a._target_={STOCK}.StochasticWeightAveraging", "trainer.average_decay"),
        ([], f"+callbacks.a._target_={STOCK}.LearningRateMonitor", "needs a logger"),
        ([], f"+callbacks.a={{_target_:{STOCK}.Timer,interval:epoch}}", "one epoch"),
        ([], f"+callbacks.a={{_target_:{STOCK}.Timer,duration:soon}}", "In callbacks.a: .* not a valid duration"),
        ([], f"+callbacks.a={{_target_:{STOCK}.EarlyStopping,monitor:val_loss}}", "such as validation/mel"),
        ([], f"+callbacks.a={{_target_:{STOCK}.EarlyStopping,monitor:x,patiense:1}}", "Did you mean 'patience'"),
        ([], "+callbacks.a.patience=1", "lacks a class"),
        ([], "+callbacks.a._target_=pathlib.Path", "must name a Callback"),
        ([], "+logger.a._target_=pathlib.Path", "must name a Logger"),
        ([stock.TQDMProgressBar()], "seed=1", "log.every_steps"),
        ([EachEpoch()], "seed=1", "on_train_batch_end"),
        ([OddState()], "seed=1", "only tensors"),
        ([stock.Timer(), stock.Timer()], "seed=1", "state_key"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_with_advice(run, tmp_path, given, override, advice):
    with pytest.raises(ConfigError, match=advice):
        run(given, override)
    assert not list(tmp_path.glob("run/checkpoints/*"))
