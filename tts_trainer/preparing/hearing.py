"""What the recogniser hears in each phrase of a stretch of speech."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tts_trainer.errors import UserError
from tts_trainer.evaluation.recognizer import MARGIN_SECONDS, Recognizer
from tts_trainer.preparing.pauses import Span
from tts_trainer.preparing.words import Ending, Word, split_words
from tts_trainer.text.languages import code_of

ENCODER_FRAME_SECONDS = 0.02
SHORTEST_SKIPPED_SECONDS = 0.6  # a phrase this long in which nothing was heard is heard again, alone
# What it costs, in the logarithm of a word's share of attention, to put a pause after a word with this ending.
PAUSE_COSTS = {Ending.NONE: 1.5, Ending.CLAUSE: 0.25, Ending.SENTENCE: 0.0}


@dataclass(frozen=True)
class Heard:
    text: str = ""  # with any space that parts it from the next phrase
    certainty: float = 1.0  # the recogniser's chance for the word of which it was least sure
    unsure: str = ""  # that word


class Listener(Recognizer):
    """Places Whisper's words by its attention to the audio, and a CTC model's by their frames."""

    def __init__(self, name: str, device: torch.device | str | None = None) -> None:
        super().__init__(name, "en", device)
        self.rate: int = self._pipeline.feature_extractor.sampling_rate
        self._model = self._pipeline.model
        self._is_whisper = self._model.config.model_type == "whisper"
        if not (self._is_whisper or self._pipeline.type.startswith("ctc")):
            raise UserError(f"recognizer={name} gives no times for its words. Use Whisper, or a CTC model.")

    def languages(self) -> list[str]:
        """Returns Whisper's codes, or none for a recogniser that does not list them."""
        tokens = getattr(self._model.generation_config, "lang_to_id", None) if self._is_whisper else None
        return [token.strip("<|>") for token in tokens or ()]

    def knows(self, language: str) -> bool:
        """A CTC model does not say, so it is taken at the user's word."""
        if not self.languages():
            return not self._is_whisper or code_of(language) == "en"
        return "language" in self._options(1, language)["generate_kwargs"]

    @torch.no_grad()
    def detect_language(self, wave: np.ndarray) -> str:
        token = self._model.detect_language(encoder_outputs=self._encode(wave))
        return str(self._pipeline.tokenizer.convert_ids_to_tokens(int(token))).strip("<|>")

    def hear_phrases(self, wave: np.ndarray, phrases: Sequence[Span], language: str) -> list[Heard]:
        """`wave` is at `rate` and lasts under 29 s. `phrases` are its stretches of speech, in seconds."""
        padded, spans = np.pad(wave, round(MARGIN_SECONDS * self.rate)), np.array(phrases) + MARGIN_SECONDS
        listen = self._by_attention if self._is_whisper else self._by_frames
        words, shares, chances = listen(padded, spans, language)
        heard = []
        for first, last in pairwise(_deal_out(words, shares)):
            chance, unsure = min(((float(chances[i]), words[i].text) for i in range(first, last)), default=(1.0, ""))
            heard.append(Heard("".join(word.text for word in words[first:last]), chance, unsure.strip()))
        # Whisper may skip a sentence, or run out of tokens.
        for index, (start, end) in enumerate(phrases if self._is_whisper and len(phrases) > 1 else ()):
            if not heard[index].text and end - start >= SHORTEST_SKIPPED_SECONDS:
                lead = max(0.0, start - 0.1)
                alone = wave[round(lead * self.rate) : round((end + 0.1) * self.rate)]
                [heard[index]] = self.hear_phrases(alone, [(start - lead, end - lead)], language)
        return heard

    def _encode(self, wave: np.ndarray) -> Any:
        features = self._pipeline.feature_extractor(wave, sampling_rate=self.rate, return_tensors="pt").input_features
        return self._model.get_encoder()(features.to(self._model.device, self._model.dtype))

    @torch.no_grad()
    def _by_attention(
        self, wave: np.ndarray, spans: np.ndarray, language: str
    ) -> tuple[list[Word], np.ndarray, np.ndarray]:
        """Returns the words, each one's share in each phrase [words, phrases], and each one's chance."""
        tokenizer, encoded = self._pipeline.tokenizer, self._encode(wave)
        decoding = self._options(len(wave) / self.rate, language)["generate_kwargs"]
        tokens = self._model.generate(encoder_outputs=encoded, return_dict_in_generate=True, **decoding).sequences[0]
        logits, heads = self._attend(encoded, tokens)
        written = tokens[1:] < tokenizer.eos_token_id  # row i of the logits and of the attention led to token i + 1
        ids = tokens[1:][written].tolist()
        chances = logits.float().softmax(-1).gather(1, tokens[1:, None])[written, 0].cpu().numpy()
        frames = round(len(wave) / self.rate / ENCODER_FRAME_SECONDS)
        attention = normalize(heads[:, written, :frames], p=1, dim=-1, eps=1e-30).mean(0).cpu().numpy()

        times = (np.arange(attention.shape[1])[:, None] + 0.5) * ENCODER_FRAME_SECONDS
        shares = attention @ ((times >= spans[:, 0] - 0.06) & (times < spans[:, 1]))
        text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        words = split_words(f"{text.lstrip()} ", language)
        ends = [
            len(tokenizer.decode(ids[: n + 1], clean_up_tokenization_spaces=False).lstrip()) for n in range(len(ids))
        ]
        own = [_tokens_of(word, start, ends) for word, start in zip(words, _starts(words), strict=False)]
        return (
            words,
            np.array([shares[part].mean(0) for part in own]).reshape(len(words), len(spans)),
            np.array([chances[part].min() for part in own]),
        )

    def _attend(self, encoded: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits, and [heads, tokens, frames] for the heads that follow the audio in time."""
        model = self._model
        model.set_attn_implementation("eager")  # the faster kind does not give its weights
        output = model(encoder_outputs=encoded, decoder_input_ids=tokens[None, :-1], output_attentions=True)
        model.set_attn_implementation("sdpa")
        layers, chosen = output.cross_attentions, getattr(model.generation_config, "alignment_heads", None)
        listed = [layers[layer][0, head] for layer, head in chosen or ()]
        return output.logits[0], torch.stack(listed) if listed else torch.cat(layers[len(layers) // 2 :], 1)[0]

    def _by_frames(self, wave: np.ndarray, spans: np.ndarray, language: str) -> tuple[list[Word], np.ndarray, Any]:
        chunks = self._pipeline(wave, return_timestamps="word")["chunks"]
        timed = [(word, chunk["timestamp"]) for chunk in chunks for word in split_words(f"{chunk['text']} ", language)]
        start, end = np.array([times for _, times in timed]).reshape(-1, 2).T[:, :, None]
        overlap = np.minimum(end, spans[:, 1]) - np.maximum(start, spans[:, 0])
        return [word for word, _ in timed], overlap == overlap.max(1, keepdims=True), np.ones(len(timed))


def _starts(words: Sequence[Word]) -> Iterator[int]:
    return accumulate((len(word.text) for word in words), initial=0)


def _tokens_of(word: Word, start: int, token_ends: Sequence[int]) -> slice:
    """The tokens of a word's letters. Those of its punctuation attend to the pause, or to the next word."""
    inner = [start + place for place, character in enumerate(word.text) if character.isalnum()] or [start]
    first, last = np.minimum(np.searchsorted(token_ends, [inner[0], inner[-1]], side="right"), len(token_ends) - 1)
    return slice(first, last + 1)


def _deal_out(words: Sequence[Word], shares: np.ndarray) -> list[int]:
    """Returns each phrase's first word, and then their count: the likeliest way to give them the words in order."""
    gains = np.cumsum(np.log(np.vstack([np.ones(shares.shape[1]), shares]) + 1e-3), axis=0)  # [words + 1, phrases]
    costs = np.array([0.0, *(PAUSE_COSTS[word.ending] for word in words)])
    best = gains[:, 0]
    choices: list[np.ndarray] = []
    later = np.tri(len(costs), dtype=bool)
    for gain in gains.T[1:]:
        options = np.where(later, gain[:, None] + (best - costs - gain), -np.inf)  # [last word, first word]
        best, choices = options.max(1), [options.argmax(1), *choices]
    firsts = accumulate(choices, lambda last, choice: int(choice[last]), initial=len(words))
    return [0, *reversed(list(firsts))]
