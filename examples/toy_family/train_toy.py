"""Train a family of one's own on two ranks: python examples/toy_family/train_toy.py [key=value ...]"""

import sys
from pathlib import Path

from toy import Hummer

from tts_trainer import Voice, load_config, train

if __name__ == "__main__":
    config = load_config("toy", ["trainer.devices=2", *sys.argv[1:]], config_dir=Path(__file__).parent)
    run = train(config)

    voice = Voice.load(run, allow=[Hummer])
    voice.write(run / "hum.wav", voice.synthesize("Hello", speaker=voice.speakers[0]))
