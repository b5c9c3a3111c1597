"""A StyleTTS 2 that takes a step in hundredths of a second, and speech-like clips for it."""

import numpy as np
import soundfile
import torch

from tts_trainer.contract import Batch

RATE, FRAME = 8000, 200
PHASES = (
    *("aligner", "acoustic", "tma", "prosody", "diffusion", "joint"),
    *("finetune", "finetune_diffusion", "finetune_joint"),
)
_STAGES = "channels:8,kernels:[3],dilations:[1],partials:2"
GENERATORS = {
    "istft": [
        "decoder=styletts2_istft",
        f"model.decoder.generator={{{_STAGES},rates:[5],source_kernels:[3],fft_size:40,fft_hop:20}}",
    ],
    "hifigan": [
        "decoder=styletts2_hifigan",
        f"model.decoder.generator={{{_STAGES},rates:[5,5,4],source_kernels:[3,3,3]}}",
    ],
    "filter": ["model.decoder.generator={channels:8,dilations:[1],coefficients:8}"],
}
SMALL = [
    "size=tiny",
    "audio=styletts2_8khz",
    "audio.mel_bands=16",
    "model.edge_samples=200",
    "model.text_encoder={width:8,layers:1,dropout:0.2}",
    "model.acoustic_encoder={channels:[2,4,4],style_width:4}",
    "model.plbert={embedding_width:4,width:8,feed_forward_width:8,repeats:1,max_tokens:40}",
    "model.predictor={width:8,max_duration:8,dropout:0.2}",
    "model.decoder={width:8,reminder_width:4,blocks:1}",
    *GENERATORS["istft"],
    "model.diffusion.denoiser.head_width=4",
    "objective.aligner={channels:16,dilations:[1],width:8,embedding_width:4,location_filters:2}",
    "objective.mel_loss={resolutions:[[128,64,128]],bands:16}",
    "objective.discriminators={periods:[2],period_channels:[2,2],resolutions:[[64,64,64]],resolution_channels:2}",
    "objective.adversary={head_channels:[4,4],head_every:2,min_frames:16,max_frames:18}",
    "objective.sampling={window_frames:12,reference_frames:12,pitch_smoothing:[1,3]}",
]
EVERY_PHASE = "objective.phases={" + ",".join(f"{name}:1" for name in PHASES) + "}"


def with_generator(kind):
    return [item for item in SMALL if item not in GENERATORS["istft"]] + GENERATORS[kind]


def hum(samples, hertz, seed):
    noise = np.random.default_rng(seed).normal(0, 0.01, samples)
    time = np.arange(samples) / RATE
    return (0.3 * np.sin(2 * np.pi * hertz * time) * np.hanning(samples) + noise).astype(np.float32)


def batch_of(frames=(24, 20), tokens=(9, 7)):
    def padded(rows):
        return torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)

    waves = padded(torch.from_numpy(hum(count * FRAME, 120, count)) for count in frames)
    lengths = torch.tensor(frames) * FRAME
    ids = padded(torch.tensor([0, *range(1, count - 1), 0]) for count in tokens)
    extras = {"pitch": torch.full((len(frames), 2 * frames[0]), 120.0)}
    extras |= {"reference_waves": waves.flip(0), "reference_lengths": lengths.flip(0)}
    names = tuple(f"clip{index}" for index in range(len(frames)))
    return Batch(names, ids, torch.tensor(tokens), waves, lengths, torch.arange(len(frames)), extras)


def write_corpus(folder, speakers=("ann", "bob")):
    """Half of the clips are too short for the adversarial pass, and one is too short for a style."""
    folder.mkdir(parents=True)
    rows = []
    for index, seconds in enumerate([0.12, *[0.3] * 7, *[0.6] * 8]):
        speaker = speakers[index % len(speakers)]
        soundfile.write(folder / f"{index}.wav", hum(int(seconds * RATE), 110 + 9 * index, index), RATE)
        text = ["ab", "ba c", "cab", "a cb"][index % 4] if seconds < 0.5 else ["ab cab c", "bac ba a"][index % 2]
        rows.append(f"{index}.wav|{speaker}|{text}\n")
    (folder / "metadata.csv").write_text("audio|speaker|text\n" + "".join(rows))
    (folder / "extra.txt").write_text("cc ab ba cab\nabc cba abc\n")
    return folder
