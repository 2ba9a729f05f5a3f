"""A `transformers` CTC model's outputs frame by frame, for alignment, phones and posteriors."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from actstore.corpus.base import Utterance
from actstore.digest import digest
from actstore.errors import InputError, UtteranceError
from actstore.models.checkpoint import Checkpoint, shared_part
from actstore.models.inputs import Signal
from actstore.models.speech import Speech

CTC = "ctc:"


@dataclass(frozen=True, eq=False)
class CtcModel:
    network: Speech
    labels: list[str]
    blank: int
    separator: tuple[int, ...]  # the token between words, if there is one
    unspoken: frozenset[int]

    @classmethod
    def find(cls, name: str) -> "CtcModel":
        """From "ctc:" and a hub id or a folder."""
        model_id = name.removeprefix(CTC)
        checkpoint = Checkpoint.fetch(model_id)
        config = checkpoint.load("AutoConfig")
        if not any(each.endswith("ForCTC") for each in config.architectures or ()):
            raise InputError(f"{model_id} has no CTC head. Name a model that was fine-tuned with CTC.")
        tokenizer = _tokenizer(checkpoint)
        labels = [
            token or f"<{index}>"
            for index, token in enumerate(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
        ]
        between = getattr(tokenizer, "word_delimiter_token", None)
        separator = (labels.index(between),) if between in labels else ()
        unspoken = frozenset({config.pad_token_id, *separator, *tokenizer.all_special_ids})
        return cls(Speech(model_id, checkpoint, config), labels, config.pad_token_id, separator, unspoken)

    @property
    def memory(self) -> int:
        return 2 * self.network.weight_bytes + 2**30

    @property
    def hop(self) -> float:
        return self._signal.grid.hop / self._signal.rate

    def identity(self) -> str:
        content = digest(self.network.recipe, json.dumps(self.labels))[:12]
        return f"CTC model {self.network.id.rstrip('/').rpartition('/')[2]}, content {content}"

    def spell(self, word: str) -> list[int]:
        """The word's tokens, in whichever case the model knows best, without those that it lacks."""
        if word not in self._spellings:
            tokenizer, plain = _tokenizer(self.network.checkpoint), word.replace("’", "'")
            forms = (
                tokenizer(form, add_special_tokens=False)["input_ids"]
                for form in (plain, plain.lower(), plain.upper())
            )
            known = (
                [each for each in tokens if each not in self.unspoken and each < len(self.labels)]
                for tokens in forms
            )
            self._spellings[word] = max(known, key=len)
        return self._spellings[word]

    def log_probabilities(self, utterance: Utterance) -> tuple[np.ndarray, np.ndarray]:
        """The scores (frames, labels), and each frame's centre in seconds."""
        import torch

        from actstore.models.plain import exact_inference

        module, parts, signal = _module(self.network.checkpoint), [], self._signal
        for window in signal.windows(utterance, 0):
            inputs = {
                name: torch.tensor(values, device=module.device)
                for name, values in window.make_inputs().items()
            }
            with exact_inference():
                scores = module(**inputs).logits[0].log_softmax(-1).cpu().numpy()
            # A head behind an adapter has fewer frames than the blocks have.
            frames = (np.array(window.keep) - window.offset) // round(window.length / len(scores))
            parts.append(scores[frames.clip(max=len(scores) - 1)])
        scores = np.concatenate(parts)
        if not np.isfinite(scores).all():
            raise UtteranceError(f"the outputs of {self.network.id} for it are not finite")
        return scores, (np.arange(len(scores)) * signal.grid.hop + signal.grid.centre) / signal.rate

    @property
    def _signal(self) -> Signal:
        assert isinstance(self.network.input, Signal)
        return self.network.input

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        return {}


def _tokenizer(checkpoint: Checkpoint) -> Any:
    # Phoneme tokenizers would otherwise need eSpeak just to list their labels.
    return shared_part(checkpoint, "AutoTokenizer", do_phonemize=False)


@lru_cache(2)
def _module(checkpoint: Checkpoint) -> Any:
    import torch

    return (
        checkpoint.load_weights("AutoModelForCTC").to("cuda" if torch.cuda.is_available() else "cpu").eval()
    )
