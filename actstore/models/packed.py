"""The fast path: many utterances end to end through the model's own blocks, with no padding.

Only attention mixes positions inside a block, so only attention is replaced, by one that keeps each
utterance to itself. Whatever comes before the blocks of a speech model runs on each utterance alone.
"""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from actstore.models.kernels import only_positions
from actstore.models.plain import Call, Done, PlainRunner, exact_inference, first_tensor

_ATTENTION = "actstore_packed"


@dataclass
class _Pack:
    lengths: list[int]
    wanted: torch.Tensor  # positions, each once
    blocks_left: int  # up to the last wanted layer


_pack: ContextVar[_Pack] = ContextVar("pack")


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """From (1, heads, positions, size) to (1, positions, heads, size). Equal lengths share one call."""
    _, heads, positions, size = query.shape
    output, start = query.new_empty(1, positions, heads, size), 0
    is_causal, reach = getattr(module, "is_causal", False), options.get("sliding_window")
    pack = _pack.get()
    for length, same in groupby(pack.lengths):
        span = slice(start, start + length * len(list(same)))
        parts = [each[0, :, span].unflatten(1, (-1, length)).transpose(0, 1) for each in (query, key, value)]
        near = None
        if reach and length > reach:
            steps = torch.arange(length, device=query.device)
            near = (steps - steps[:, None]).abs() < reach
        attended = torch.nn.functional.scaled_dot_product_attention(
            parts[0], parts[1], parts[2], attn_mask=near, is_causal=is_causal, scale=options.get("scaling")
        )
        output[0, span].unflatten(0, (-1, length)).copy_(attended.transpose(1, 2))
        start = span.stop
    pack.blocks_left -= 1
    if not pack.blocks_left:
        only_positions.set(pack.wanted)
    return output, None


AttentionInterface.register(_ATTENTION, _attend)


class PackedRunner(PlainRunner):
    def run(self, calls: Sequence[Call], layers: Sequence[int]) -> torch.Tensor:
        return copy_context().run(self._run, calls, layers)  # what a run sets ends with it

    def _run(self, calls: Sequence[Call], layers: Sequence[int]) -> torch.Tensor:
        self.module.config._attn_implementation = _ATTENTION  # type: ignore[union-attr]
        order = np.argsort([call.length for call in calls], kind="stable")
        packed = [calls[index] for index in order]
        lengths = [call.length for call in packed]
        starts = (np.cumsum(lengths) - lengths)[np.argsort(order)]
        positions = np.concatenate(
            [start + call.positions for start, call in zip(starts, calls, strict=True)]
        )
        _pack.set(
            _Pack(
                lengths, torch.tensor(np.unique(positions), dtype=torch.long, device=self.device), max(layers)
            )
        )
        if self.model.network.packing == "tokens":
            inputs = {
                "input_ids": np.hstack([call.inputs["input_ids"] for call in packed]),
                "position_ids": np.concatenate([np.arange(each) for each in lengths])[None]
                + self.model.network.first_position,
            }
            return self.collect(lambda: self.module(**self.tensors(inputs)), positions, layers)

        entries = [self._block_input(call) for call in packed]

        def through_blocks() -> None:
            states = torch.cat([arguments[0] for arguments, _ in entries], dim=1)
            (_, *arguments), keywords = entries[0]
            for block in self.blocks:
                states = first_tensor(block(states, *arguments, **keywords))

        return self.collect(through_blocks, positions, layers)

    def _block_input(self, call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What the network would pass to its first block."""
        seen = []

        def stop(_: Any, arguments: Any, keywords: Any) -> None:
            seen.append((arguments, keywords))
            raise Done

        with (
            self.blocks[0].register_forward_pre_hook(stop, with_kwargs=True),
            exact_inference(),
            suppress(Done),
        ):
            self.module(**self.tensors(call.inputs))
        return seen[0]
