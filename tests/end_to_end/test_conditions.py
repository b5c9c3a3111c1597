"""`model.conditions` in each family: exactness, the stored names, synthesis, and the exports in their runtimes."""

import csv
import json
import subprocess
import sys
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from piper import PiperVoice, SynthesisConfig
from toy import Hummer, HummerObjective

from tests.engine.conftest import TOY
from tests.export.test_sherpa import player
from tests.models.styletts2.small import SMALL, write_corpus
from tests.models.styletts2.small_kokoro import SMALL_OBJECTIVE, small_kokoro
from tests.support import NO_JUDGES, command
from tts_trainer import Voice, load_config, load_corpus, train
from tts_trainer.audio.io import read_audio
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.contract import Losses
from tts_trainer.engine.step.graphs import switch
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.evaluation.speakers import SpeakerEncoder
from tts_trainer.export import sherpa
from tts_trainer.export.kokoro import export_kokoro
from tts_trainer.export.styletts2 import NOISE_SAMPLES, GivenNoise, export_styletts2
from tts_trainer.export.tracing import TYPICAL_FRAME
from tts_trainer.nn.conditions import SpeakerTable

pytestmark = pytest.mark.long
STEPS, TEXT, EMOTIONS = 6, "Good morning.", ["happy", "neutral", "sad"]
FAMILIES = ["vits_ms", "styletts2_ms", "kokoro_finetune"]
COMMON = [
    *(*NO_JUDGES, "data.workers=0", "log.sample_speakers=0", "model.conditions=[emotion,mood]"),
    f"trainer={{accelerator:cpu,precision:fp64,rehearse:false,max_steps:{STEPS},schedule_steps:{STEPS}}}",
]


def with_columns(folder, manifest, emotions=EMOTIONS, languages=(), rename=str):
    """Writes a corpus's list again, with a column of names and one of vectors."""
    rows = [line.split("|") for line in (folder / "metadata.csv").read_text().splitlines() if ".wav" in line]
    with manifest.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "speaker", "text", "emotion", "mood", *["language"][: len(languages)]])
        for index, (audio, speaker, text) in enumerate(rows):
            own = emotions[index % len(emotions)], [index % 5, 100.5 + index]
            writer.writerow([folder / audio, rename(speaker), text, *own, *languages[index % 4 == 0 :][:1]])
    return f"data.path={manifest}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("conditions")
    write_corpus(home / "hums")
    small_kokoro().save(home / "kokoro")
    return home


@pytest.fixture(scope="module")
def settings(home, spoken_corpus):
    hums = with_columns(home / "hums", home / "hums.csv")
    own = {
        "vits_ms": [
            *("size=tiny", "model.text_encoder.channels=16", "model.decoder.channels=16", "discriminators=none"),
            *("batch={seconds:2,shards:2}", with_columns(spoken_corpus, home / "said.csv", languages=["en-us", "de"])),
        ],
        "styletts2_ms": [
            *(*SMALL, hums, "text.frontend=characters", "batch={seconds:1.3,shards:2}"),
            "objective.phases={aligner:1,acoustic:1,tma:0,prosody:1,diffusion:2,joint:1}",
        ],
        "kokoro_finetune": [
            *(*SMALL_OBJECTIVE, hums, f"init_from={home / 'kokoro'}", "batch={seconds:1.3,shards:2}"),
            "objective.phases={generated_speech:1,recordings:0,style:9}",
        ],
    }
    return {recipe: [*overrides, *COMMON] for recipe, overrides in own.items()}


@pytest.fixture(scope="module")
def run(settings):
    return lambda recipe, folder, *more: train(load_config(recipe, [*settings[recipe], f"run_dir={folder}", *more]))


@pytest.fixture(scope="module")
def reference(run, home):
    return cache(lambda recipe: run(recipe, home / recipe))


def weights(folder):
    return read_checkpoint(max(folder.glob("checkpoints/*.ckpt")))["state_dict"]


def table(folder, name):
    return next(tensor for key, tensor in weights(folder).items() if key.endswith(f".{name}"))


@pytest.mark.parametrize("recipe", FAMILIES)
def test_each_condition_learns_and_changes_the_speech_as_far_as_its_strength(reference, recipe):
    folder = reference(recipe)
    voice, text = Voice.load(folder), TEXT if recipe == "vits_ms" else "ab c"
    assert voice.conditions["emotion"] == ["neutral", "happy", "sad"]
    assert table(folder, "emotion_names").any(1).tolist() == [False, True, True]

    def say(**options):
        return voice.synthesize(text, voice.speakers[0], **options).tobytes()

    assert say() == say(emotion="neutral") == say(emotion="sad", mood=[1, 2], strength=0)
    changed = [{"emotion": "sad"}, {"emotion": "happy"}, {"emotion": "sad", "strength": 2}, {"mood": [4, 90]}]
    assert len({say(), *(say(**options) for options in changed)}) == 5
    assert say(emotion="sad", speed=0.9) != say(speed=0.9)


@pytest.mark.parametrize("recipe", FAMILIES)
def test_a_resume_changes_no_bit(run, reference, recipe, tmp_path):
    run(recipe, tmp_path, "trainer.max_steps=4", "trainer.rehearse=true")
    torch.testing.assert_close(weights(run(recipe, tmp_path)), weights(reference(recipe)), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", FAMILIES)
def test_two_ranks_agree_with_one(settings, reference, recipe, tmp_path):
    arguments = [f"recipe={recipe}", *settings[recipe], f"run_dir={tmp_path}", "trainer.devices=2"]
    subprocess.run([sys.executable, "-m", "tts_trainer", *arguments], check=True, timeout=900)
    torch.testing.assert_close(weights(tmp_path), weights(reference(recipe)), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("recipe", FAMILIES[:2])
def test_the_passes_are_replayed_with_each_shards_own_conditions(run, recipe, tmp_path, monkeypatch):
    made, graphs = [], switch.Graphs
    monkeypatch.setattr(switch, "Graphs", lambda *parts: made.append(graphs(*parts)) or made[-1])
    common = "trainer.cpu_kernels=false", "batch.shards=4"
    replayed = run(recipe, tmp_path / "replayed", *common, "trainer.graphs=emulate")
    assert made[0].replays > STEPS
    assert made[0].fallback is None
    torch.testing.assert_close(weights(replayed), weights(run(recipe, tmp_path / "eager", *common)), rtol=0, atol=1e-12)


def test_names_and_pairs_keep_their_rows_under_init_from(run, reference, home, tmp_path):
    base = reference("kokoro_finetune")
    corpus = with_columns(home / "hums", tmp_path / "list.csv", ["sad", "angry"], rename=str.upper)
    folder = run("kokoro_finetune", tmp_path / "run", corpus, f"init_from={base}", "model.conditions=null")
    voice = Voice.load(folder)
    assert (voice.conditions["emotion"], len(voice.speakers)) == (["neutral", "happy", "sad", "angry"], 4)
    before, after = table(base, "emotion_names"), table(folder, "emotion_names")
    assert torch.isclose(after[:3], before).all(1).tolist() == [True, True, False]
    pairs = table(folder, "emotion_pairs")
    torch.testing.assert_close(pairs[:3, :2], table(base, "emotion_pairs"), rtol=0, atol=1e-7)
    assert pairs.any(2)[:, 2:].tolist() == [[False, False], [False, False], [True, False], [False, True]]

    with pytest.raises(ConfigError, match=r"no column of that name.*model.conditions=\[\]"):
        run("kokoro_finetune", tmp_path / "plain", f"data.path={home / 'hums/metadata.csv'}", f"init_from={base}")


def test_a_run_goes_on_when_its_corpus_gains_names_and_speakers(run, home, tmp_path):
    before = table(run("kokoro_finetune", tmp_path / "run", "trainer.max_steps=3"), "emotion_pairs")
    corpus = with_columns(home / "hums", tmp_path / "list.csv", ["angry"], rename=str.upper)
    after = table(run("kokoro_finetune", tmp_path / "run", corpus, "data.accept_changes=true"), "emotion_pairs")
    assert Voice.load(tmp_path / "run").conditions["emotion"] == ["neutral", "happy", "sad", "angry"]
    assert torch.equal(after[:3, :2].any(2), before.any(2))
    assert after[3].any(1).tolist() == [False, False, True, True]


class MoodyHummer(Hummer):
    """With `MoodyObjective`, a family of one's own that has conditions. It takes only public names."""

    def __init__(self, speaker_count, channels, conditions=None, **options):
        super().__init__(speaker_count=speaker_count, channels=channels, **options)
        self.speakers = SpeakerTable(speaker_count, channels, conditions)

    def synthesize(self, tokens, speaker, *, speed=1.0, offset=0.0):
        return self.decoder(self.symbols(tokens) + self.speakers(tokens.new_tensor([speaker]), offset)).flatten()


class MoodyObjective(HummerObjective):
    def losses(self, batch, context, criticised):
        table, losses = self.model.speakers, super().losses(batch, context, criticised)
        levels = self.model.decoder(table(batch.speakers, table.offsets(batch.speakers, batch.extras))).std(1)
        error = (levels - batch.waves.std(1)).abs().sum() / context.totals.clips
        return Losses({**losses.groups, "generator": {**losses.groups["generator"], "level": error}})


def test_a_family_of_ones_own_takes_conditions(spoken_corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    overrides = ["model._target_=mine.MoodyHummer", "objective._target_=mine.MoodyObjective", *NO_JUDGES]
    overrides += ["+model.conditions=[emotion]", with_columns(spoken_corpus, tmp_path / "list.csv"), "data.workers=0"]
    folder = train(load_config("toy", [*overrides, f"run_dir={tmp_path / 'run'}", "trainer.max_steps=3"], TOY))
    voice = Voice.load(folder, allow=["mine.MoodyHummer"])
    assert not np.array_equal(voice.synthesize(TEXT, "1", emotion="sad"), voice.synthesize(TEXT, "1"))


def test_the_names_of_extras_keep_their_ids_too(run, spoken_corpus, tmp_path):
    folder = run("vits_ms", tmp_path / "run", "model.conditions=[]", "data.extras=[emotion]", "trainer.max_steps=1")
    voice = Voice.load(folder)
    assert voice.conditions == {}
    overrides = [with_columns(spoken_corpus, tmp_path / "list.csv", ["sad"]), "data.extras=[emotion]"]
    by_voice = load_corpus(load_config("vits_ms", overrides), voice=voice)
    for data in by_voice, load_corpus(load_config("vits_ms", [*overrides, f"init_from={folder}"])):
        assert (data.corpus.labels["emotion"], data.train_dataset[0].extras["emotion"]) == (EMOTIONS, 2)
        assert data.corpus.limits.sample_rate == voice.sample_rate == 16_000


def test_one_speaker_with_two_languages_gets_that_condition_by_default(settings, spoken_corpus, tmp_path):
    corpus = with_columns(spoken_corpus, tmp_path / "list.csv", languages=["en-us", "de"], rename=lambda _: "ann")
    overrides = [item for item in settings["vits_ms"] if not item.startswith("model.conditions")]
    folder = train(load_config("vits", [*overrides, corpus, f"run_dir={tmp_path / 'run'}"]))
    voice = Voice.load(folder)
    assert voice.conditions == {"language": ["en-us", "de"]}
    german, english = voice.synthesize("Ja.", language="de"), voice.synthesize("Yes.")
    voice.model.speakers.language_names.data.zero_()
    assert not np.array_equal(voice.synthesize("Ja.", language="de"), german)
    assert np.array_equal(voice.synthesize("Yes."), english)


def test_the_command_takes_a_condition_as_a_key_and_the_samples_have_each_name(run, tmp_path, capsys):
    folder = run("vits_ms", tmp_path / "run", "log.sample_speakers=7", "trainer.max_steps=2")
    assert {"1_neutral_1", "3_happy_1", "1_sad_1"} < {path.stem for path in folder.glob("samples/*/*.wav")}
    common = "synthesize", f"voice={folder}", f"text={TEXT}", "speaker=2"
    assert command(*common, "emotion=sad", "strength=1.5", "mood=[1,99]", f"out={tmp_path / 'a.wav'}") == 0
    voice = Voice.load(folder)
    voice.write(tmp_path / "b.wav", voice.synthesize(TEXT, "2", emotion="sad", strength=1.5, mood=[1, 99]))
    np.testing.assert_allclose(*(read_audio(tmp_path / name, 16_000) for name in ("a.wav", "b.wav")), atol=1e-4)
    for mistake, message in [
        ("emotion=hapy", "Did you mean 'happy'"),
        ("emoton=sad", "Did you mean 'emotion'"),
        ("speeed=2", "Did you mean 'speed'"),
        ("strength=2", "strength scales a condition"),
        ("emotion=sad strength=much", "strength must lie between"),
        ("mood=[1,2,3]", "mood takes 2 number(s)"),
    ]:
        assert command(*common, *mistake.split(), f"out={tmp_path / 'c.wav'}") != 0
        assert message in "".join(capsys.readouterr())


@pytest.fixture
def said(monkeypatch):
    """The options of each call of `Voice.synthesize`, with its text and speaker."""
    calls, synthesize = [], Voice.synthesize

    def noted(voice, text, speaker, **options):
        calls.append({"text": text, "speaker": speaker, **options})
        return synthesize(voice, text, speaker, **options)

    monkeypatch.setattr(Voice, "synthesize", noted)
    return calls


def test_evaluate_says_each_clip_in_its_own_emotion(reference, home, spoken_corpus, tmp_path, said, capsys):
    common = "evaluate", f"voice={reference('vits_ms')}", *NO_JUDGES, "max_clips=5"
    assert command(*common, f"data.path={home / 'said.csv'}") == 0
    with (home / "said.csv").open() as file:
        listed = {(row["text"], row["speaker"], row["emotion"]) for row in csv.DictReader(file)}
    assert len({(call["text"], call["speaker"], call["emotion"]) for call in said} & listed) == 5
    assert command(*common, with_columns(spoken_corpus, tmp_path / "list.csv", ["sad", "angry"])) != 0
    assert "no emotion 'angry'" in "".join(capsys.readouterr())
    assert command(*common, f"data.path={spoken_corpus}", "conditions=[]") == 0


@pytest.mark.download
def test_only_the_embedding_says_who_speaks_so_a_reference_gives_an_unseen_speaker(run, spoken_corpus, tmp_path, said):
    overrides = "model.conditions=[speaker_embedding]", "data.without_speakers=[3]"
    run("vits_ms", tmp_path / "run", *overrides, "trainer.max_steps=3")
    voice = Voice.load(run("vits_ms", tmp_path / "run", *overrides))
    assert voice.conditions["speaker_embedding"] == 256
    mean = voice.model.speakers.speaker_embedding_means[1].numpy()
    np.testing.assert_allclose(
        voice.synthesize(TEXT, None, speaker_embedding=mean), voice.synthesize(TEXT, "2"), atol=1e-3
    )
    clip = spoken_corpus / "clip34.wav"
    embedding, unseen = (
        SpeakerEncoder().embed(read_audio(clip, 16_000), 16_000),
        voice.synthesize(TEXT, None, reference=clip),
    )
    assert np.array_equal(unseen, voice.synthesize(TEXT, None, speaker_embedding=embedding))
    assert not any(np.array_equal(unseen, voice.synthesize(TEXT, speaker)) for speaker in voice.speakers)

    said.clear()
    scored = f"voice={tmp_path / 'run/voice'}", f"data.path={spoken_corpus}", "data.speakers=[3]"
    assert command("evaluate", *scored, *NO_JUDGES) == 0
    assert len(said) == 6
    assert len({call["reference"].tobytes() for call in said}) == 1


@pytest.mark.parametrize(("value", "message"), [("emotion", "must list columns"), ("[speed]", "key of `synthesize`")])
def test_a_list_of_conditions_that_cannot_work_is_refused(run, tmp_path, value, message):
    with pytest.raises(UserError, match=message):
        run("vits_ms", tmp_path, f"model.conditions={value}")


def test_each_pair_is_a_speaker_in_piper_and_sherpa(reference, tmp_path, monkeypatch):
    for name, value in {"WORDS": 300, "NUMBERS": (), "IN_PAIRS": 2, "PHRASES": 50}.items():
        monkeypatch.setattr(sherpa, name, value)
    voice, source = Voice.load(reference("vits_ms")), f"voice={reference('vits_ms')}"
    assert command("export", source, "format=piper", "language=de", f"out={tmp_path / 'a.onnx'}") == 0
    piper = PiperVoice.load(tmp_path / "a.onnx")
    ids = piper.config.speaker_id_map
    assert len(ids) == 9
    for emotion in EMOTIONS:
        (chunk,) = piper.synthesize("Ja.", SynthesisConfig(ids[f"2_{emotion}"], 1, 0, 0, normalize_audio=False))
        ours = voice.synthesize("Ja.", "2", emotion=emotion, language="de", noise=0)
        np.testing.assert_allclose(chunk.audio_float_array, ours, atol=1e-4)
    assert not np.allclose(voice.synthesize("Ja.", "2", language="de", noise=0)[:4000], ours[:4000], atol=1e-3)

    assert command("export", source, "format=sherpa", "corpus_words=true", f"out={tmp_path / 'b'}") == 0
    played = player(tmp_path / "b").generate(TEXT, sid=ids["3_sad"])
    np.testing.assert_allclose(played.samples, voice.synthesize(TEXT, "3", emotion="sad", noise=0), atol=1e-3)


def test_each_pair_is_a_speaker_in_styletts2s_graph(reference, tmp_path):
    voice = Voice.load(reference("styletts2_ms"))
    voice.model.speaker_styles.emotion_names.data *= 30
    export_styletts2(voice, tmp_path / "a.onnx")
    tables = json.loads((tmp_path / "a.onnx.json").read_text())
    noise = torch.randn(NOISE_SAMPLES, generator=torch.Generator().manual_seed(0))
    inputs = {"tokens": np.array(voice.tokenizer.encode("ab c")), "noise": noise.numpy()}
    inputs |= {"speaker": np.array([tables["speakers"].index("bob_sad")]), "scales": np.float32([1, 0.3, 0.7])}
    (played,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, inputs)
    for emotion in "sad", "neutral":  # rounding flips an angle of the source in a few frames
        with GivenNoise(noise):
            ours = voice.synthesize("ab c", "bob", emotion=emotion)
        assert (TYPICAL_FRAME.distance(ours, played / max(1, np.abs(played).max())) < 0.02) == (emotion == "sad")


def test_each_pair_is_a_voice_pack_for_the_published_kokoro(reference, tmp_path):
    voice = Voice.load(reference("kokoro_finetune"))
    voice.description.audio["sample_rate"] = 24_000
    assert export_kokoro(voice, tmp_path) is None
    packs, tokens = np.load(tmp_path / "voices.bin"), torch.tensor(voice.tokenizer.encode("ab c"))
    assert sorted(packs) == [f"{speaker}_{emotion}" for speaker in ("ann", "bob") for emotion in EMOTIONS]
    with torch.no_grad():
        spoken = voice.model.speak(tokens, torch.from_numpy(packs["bob_sad"][0, 0]), noise=0)
    ours = voice.synthesize("ab c", "bob", emotion="sad", noise=0)
    np.testing.assert_allclose(spoken / spoken.abs().max().clamp(min=1), ours, atol=1e-5)
