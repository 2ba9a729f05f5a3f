"""Finding the width and the time grid of layers, by running the network on inputs of several lengths."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch

from actstore.errors import InputError
from actstore.models.base import Model, Network, Tap
from actstore.models.inputs import Grid, Signal, Text, Window
from actstore.models.plain import Done, exact_inference, find_blocks, watching_blocks, watching_submodules

Shape = tuple[int, ...]


def survey(network: Network, names: Sequence[str], *, always_suffix: bool) -> list[Model]:
    """The named submodules, gathered into a model for each width and grid, and named after its first."""
    module, source = network.build(), network.input

    def shapes_for(window: Window) -> list[Shape]:
        seen: dict[int, list[Shape]] = {layer: [] for layer in range(len(names))}
        with watching_submodules(
            module, dict(enumerate(names)), lambda layer, out: seen[layer].append(out.shape)
        ):
            _forward(network, module, window)
        for name, shapes in zip(names, seen.values(), strict=True):
            if len(shapes) != 1:
                raise InputError(
                    f"{name} runs {len(shapes)} times in a forward pass. Name a submodule that runs once."
                )
        return [shapes[0] for shapes in seen.values()]

    @cache
    def shapes(size: int) -> list[Shape]:
        return shapes_for(source.example(size) if isinstance(source, Text) else source.example_of(size))

    groups: dict[tuple[int, Grid | None], list[Tap]] = {}
    for layer, name in enumerate(names):
        axis, width, grid = _measure(name, source, lambda size, layer=layer: shapes(size)[layer])  # type: ignore[misc]
        groups.setdefault((width, grid), []).append(Tap(name, axis))
    is_named = always_suffix or len(groups) > 1
    return [
        Model(
            network,
            replace(source, grid=grid) if isinstance(source, Signal) and grid else source,
            width,
            tuple(taps),
            f".{taps[0].name}" * is_named,
        )
        for (width, grid), taps in groups.items()
    ]


def block_grid(network: Network) -> Grid:
    """The grid of a network's transformer blocks."""
    module, source = network.build(), network.input
    assert isinstance(source, Signal)

    def shape(samples: int) -> Shape:
        seen: list[Shape] = []

        def see(_: int, output: torch.Tensor) -> None:
            seen.append(output.shape)
            raise Done

        with watching_blocks(find_blocks(module, network.depth), see), suppress(Done):
            _forward(network, module, source.example_of(samples))
        return seen[0]

    grid = _measure(network.id, source, shape)[2]
    assert grid
    return grid


def _forward(network: Network, module: torch.nn.Module, window: Window) -> None:
    inputs = {name: torch.tensor(values) for name, values in window.make_inputs().items()}
    try:
        with exact_inference():
            network.call(module, inputs)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        shapes = ", ".join(str(tuple(each.shape)) for each in inputs.values())
        raise InputError(f"{network.id} fails on an input of shape {shapes}: {error}") from error


def _measure(name: str, source: Signal | Text, shape: Callable[[int], Shape]) -> tuple[int, int, Grid | None]:
    """A layer's time axis, width and grid. `shape` gives its output's shape for an input's length."""
    short = 7 if isinstance(source, Text) else max(256, round(source.rate))
    first, second = shape(short), shape(2 * short)
    varying = [axis for axis, sizes in enumerate(zip(first, second, strict=True)) if sizes[0] != sizes[1]]
    if isinstance(source, Signal) and source.is_padded:
        frames = source.example_of(short).length
        varying = [axis for axis, size in enumerate(first) if size == frames] or [
            axis for axis, size in enumerate(first) if size == 2 * frames
        ]
    if len(varying) != 1 or (isinstance(source, Text) and first[varying[0]] != source.example(short).length):
        raise InputError(
            f"{name} has no single time axis: two inputs gave shapes {tuple(first)} and {tuple(second)}. "
            "Name a submodule with a vector for each frame or token; level='utterance' can pool them."
        )
    (axis,) = varying
    width = math.prod(first) // first[axis]
    if isinstance(source, Text):
        return axis, width, None
    if source.is_padded:
        return axis, width, replace(source.grid, hop=source.grid.hop * frames // first[axis])
    return axis, width, _grid(name, short, lambda samples: shape(samples)[axis])


def _grid(name: str, start: int, frames: Callable[[int], int]) -> Grid:
    """From where the frame count steps up. The centre is right for symmetric padding, or none."""

    def step_after(samples: int) -> int:
        low, high, count = samples, 2 * samples, frames(samples)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if frames(middle) == count else (low, middle)
        return high

    first = step_after(start)
    hop = step_after(first) - first
    field = first - (frames(first) - 1) * hop
    grid = Grid(hop, field, field / 2)
    if any(grid.frames(samples) != frames(samples) for samples in (start, 2 * start, 3 * start + 7)):
        raise InputError(
            f"The frames of {name} are not a whole number of samples apart. Name another submodule."
        )
    return grid
