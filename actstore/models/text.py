"""Text models of `transformers`: encoders, decoders, and the encoder of a model that has both."""

import json
from functools import partial
from typing import Any

from actstore.digest import digest
from actstore.errors import InputError
from actstore.models.checkpoint import Checkpoint, Pretrained, shared_part
from actstore.models.inputs import Text

PACKED = {"bert", "roberta", "xlm-roberta", "modernbert", "gpt2"}
_COUNT_FROM_PADDING = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}
_USUAL_LIMIT = 512


class LanguageModel(Pretrained):
    def __init__(self, model_id: str, checkpoint: Checkpoint, config: Any) -> None:
        from transformers.models.auto import modeling_auto as auto

        super().__init__(model_id, checkpoint, config)
        tokenizer = _tokenizer(checkpoint)
        if (
            not hasattr(tokenizer, "backend_tokenizer")
            or not _tokenize(checkpoint, "a")["input_ids"]
            or len(tokenizer) <= len(tokenizer.all_special_ids)
        ):
            raise InputError(
                f"{model_id!r} has no tokenizer that gives character offsets. Save one beside its weights."
            )
        kind = config.model_type
        is_causal = bool(getattr(config, "is_decoder", False)) or (
            kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            and kind not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
            and not config.is_encoder_decoder
        )
        framed = tokenizer("a", return_special_tokens_mask=True)
        ids, is_special = framed["input_ids"], framed["special_tokens_mask"]
        prefix, suffix = ids[: is_special.index(0)], ids[len(ids) - is_special[::-1].index(0) :]
        if is_causal and not prefix:  # position 0 holds huge states, so no word may stand there
            prefix = [
                token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None
            ][:1]

        # RoBERTa's kin number their positions from just after the padding id.
        self.first_position = config.pad_token_id + 1 if kind in _COUNT_FROM_PADDING else 0
        limits = [
            getattr(config, "max_position_embeddings", 0) - self.first_position,
            tokenizer.model_max_length,
        ]
        longest = min((limit for limit in limits if 0 < limit < 1e9), default=_USUAL_LIMIT)
        self.input = Text(partial(_tokenize, checkpoint), prefix, suffix, longest, is_causal)
        self.packing = "tokens" if kind in PACKED else None
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        self.recipe["preprocessing"] = digest(
            prefix, suffix, *(rules[key] for key in ("normalizer", "pre_tokenizer", "model"))
        )


def _tokenizer(checkpoint: Checkpoint) -> Any:
    # A "[SEP]" in a transcript is text, not a special token.
    return shared_part(checkpoint, "AutoTokenizer", split_special_tokens=True)


def _tokenize(checkpoint: Checkpoint, text: str) -> Any:
    return _tokenizer(checkpoint)(text, add_special_tokens=False, return_offsets_mapping=True)
