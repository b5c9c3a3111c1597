"""Train the VITS modules in a loop of one's own, with no Lightning or Hydra: python examples/plain_loop.py [STEPS]"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.contract import Batch, ShardContext
from tts_trainer.data.guard import check_batch
from tts_trainer.models import vits
from tts_trainer.text import espeak
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

texts = ("Good morning, everyone.", "Good night.")
tokenizer = Tokenizer.new(TextSettings("characters", "en-us", "piper")).extended("".join(texts).lower())
tokens = [torch.tensor(tokenizer.encode(text)) for text in texts]
waves = [torch.from_numpy(espeak.speak(text, "en-us", words_per_minute=150, pitch=50)) for text in texts]
batch = Batch(
    clips=texts,
    tokens=pad_sequence(tokens, batch_first=True),
    token_lengths=torch.tensor([len(item) for item in tokens]),
    waves=pad_sequence(waves, batch_first=True),
    sample_lengths=torch.tensor([len(item) for item in waves]),
    speakers=torch.tensor([0, 0]),
)
check_batch(batch, symbol_count=len(tokenizer.symbols), speaker_count=1)

torch.manual_seed(0)
audio = AudioSettings(espeak.SAMPLE_RATE, fft_size=1024, window_length=1024, hop_length=256, mel_bands=80)
widths = {"channels": 32, "latent_channels": 16}
model = vits.Vits(
    audio,
    speaker_count=1,
    speaker_channels=0,
    text_encoder=vits.TextEncoder(
        len(tokenizer.symbols), **widths, inner_channels=64, heads=2, layers=2, kernel=3, window=4, dropout=0.1
    ),
    posterior_encoder=vits.PosteriorEncoder(audio, **widths, kernel=5, layers=2, speaker_channels=0, log_input=True),
    flow=vits.Flow(**widths, kernel=5, layers=2, couplings=2, speaker_channels=0),
    duration_predictor=vits.StochasticDurationPredictor(
        32, kernel=3, layers=2, couplings=2, dropout=0.5, speaker_channels=0
    ),
    decoder=vits.IstftDecoder(
        **widths, expansion=3, layers=2, kernel=7, spectra_per_frame=2, fft_size=512, fft_hop=128, speaker_channels=0
    ),
)
weights = vits.LossWeights(mel=45, spectral=0, kl=1, duration=1, adversarial=1, feature=2)
objective = vits.VitsObjective(
    model, None, discriminators_from=0, window_frames=32, spectral_fft_sizes=[], weights=weights
)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

for step in range(int(sys.argv[1]) if sys.argv[1:] else 200):
    context = ShardContext.alone(batch, audio.hop_length, step)
    optimizer.zero_grad()
    sum(objective.losses(batch, context).groups["generator"].values()).backward()
    optimizer.step()
    if step % 20 == 0:
        with torch.no_grad():  # over the whole clips, where a step sees only a window of each
            print(f"step {step}: mel {objective.validate(batch, context)['mel']:.2f}")
