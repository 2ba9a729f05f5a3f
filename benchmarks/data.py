"""Synthetic stores with the paper's shapes, and the same data as the peers want it."""

import os

import numpy as np
import xarray as xr
from sklearn.preprocessing import StandardScaler

import actstore

FEATURES = ["acoustics", "phonetics", "speaker", "syntax", "lexicon"]
ABLATIONS = [
    *([name] for name in FEATURES),
    ["acoustics", "speaker"],
    ["phonetics", "speaker"],
    ["syntax", "lexicon"],
]
ARTICULATION = [f"articulation{number:02}" for number in range(18)]
ALPHAS = np.logspace(-3, 5, 9)


def stored(folder, rows, layers, units=768, *, check=True):
    """The store's path. It is written once for each shape."""
    path = folder / f"{rows}x{layers}x{units}.zarr"
    if not (path / "model").exists():
        actstore.write(path, _simulate(rows, layers, units), name="model")
        os.sync()
    if check:  # which also brings it into the page cache
        assert actstore.open(path).verify() == []
    return path


def _simulate(rows, layers, units):
    """369 numeric and 313 one-hot columns, 15 rows an utterance, and 251 speakers.

    As in real layers, the features explain a fifth of the variance, the spectrum falls off like that of
    wav2vec2's middle layer, and a few units have huge means.
    """
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    def zipf(classes):
        chances = 1 / np.arange(2, classes + 2)
        return random.choice(classes, rows, p=chances / chances.sum())

    def labels(codes, **attrs):
        return ("row", np.array([str(code) for code in range(codes.max() + 1)], dtype=object)[codes], attrs)

    utterance, word, phone = np.arange(rows) // 15, zipf(20_000), zipf(40)
    speaker, pos, dependency = utterance * 251 // (utterance[-1] + 1), zipf(17), zipf(45)
    numbers = {
        "acoustics": normal(rows, 25) + normal(251, 25)[speaker] / 2,
        "phonetics": np.exp(normal(rows, 40) + 5 * np.eye(40, dtype=np.float32)[phone]),
        "depths": normal(rows, 4),
        "lexicon": normal(20_000, 300)[word],
    }
    numbers["phonetics"] /= numbers["phonetics"].sum(1, keepdims=True)
    activations = np.empty((layers, rows, units), np.float32)
    for layer in activations:
        spectrum = np.arange(20, units + 20, dtype=np.float32) ** -0.6
        mixing = (spectrum / np.sqrt(np.mean(spectrum**2)))[:, None] * np.linalg.qr(normal(units, units))[0]
        maps = {
            name: normal(each.shape[1], units) @ mixing / (5 * each.shape[1] ** 0.5)
            for name, each in numbers.items()
        }
        effects = [
            (codes, normal(codes.max() + 1, units) @ mixing / 5)
            for codes in (speaker, phone, pos, dependency)
        ]
        means = normal(units) * np.where(np.arange(units) % 200, 0.3, 50)
        for start in range(0, rows, 16384):
            part = slice(start, start + 16384)
            layer[part] = normal(len(layer[part]), units) @ mixing + means
            layer[part] += sum(numbers[name][part] @ weights for name, weights in maps.items())
            layer[part] += sum(effect[codes[part]] for codes, effect in effects)
    syntax = {"feature_set": "syntax"}
    variables = {
        name: (("row", f"{name}_column"), each, syntax if name == "depths" else {})
        for name, each in numbers.items()
    }
    variables |= {"pos": labels(pos, **syntax), "dependency": labels(dependency, **syntax)}
    for number, name in enumerate(ARTICULATION):  # +, - or 0 for each phone; a third of them have no 0
        variables[name] = labels(random.permutation(np.arange(40) % (3 if number % 3 else 2))[phone])
    coordinates = {"utterance": labels(utterance), "speaker": labels(speaker)}
    return xr.Dataset({"activations": (("layer", "row", "unit"), activations), **variables}, coordinates)


def design_matrix(dataset, features, training, dtype=np.float32):
    """The feature sets, scaled as actstore scales them."""
    blocks = []
    for name, variable in {**dataset, "speaker": dataset.speaker}.items():
        if variable.attrs.get("feature_set", name) in features:
            values = variable.values
            if values.dtype == object:
                classes = np.unique(values[training])
                blocks.append(((values[:, None] == classes) * np.sqrt(len(classes))).astype(dtype))
            else:
                blocks.append(z_scored(values.astype(dtype), training))
    return np.hstack(blocks)


def z_scored(values, training):
    return StandardScaler().fit(values[training]).transform(values)
