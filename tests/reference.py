"""Slow, obvious oracles. Nothing here imports the product."""

import numpy as np
import soundfile
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from transformers import AutoFeatureExtractor, AutoModel, AutoTokenizer

ALPHAS = [10.0**power for power in range(-3, 6)]


def design(dataset, names, training, scale=True):
    """The named variables as float64 columns, scaled on the training rows."""
    columns = [np.zeros((dataset.sizes["row"], 1))]  # so that no features at all is a valid design
    for name in names:
        values = dataset[name].values
        if values.dtype.kind in "fiu":
            values = values.astype(float).reshape(len(values), -1)
            columns.append(StandardScaler().fit(values[training]).transform(values) if scale else values)
        else:
            classes = sorted(set(values[training]))
            one_hot = np.array([values == each for each in classes], float).T
            columns.append(one_hot * np.sqrt(len(classes)) if scale else one_hot)
    return np.hstack(columns)


def ridge(inputs, outputs, alpha):
    return Ridge(alpha, solver="svd").fit(inputs, outputs)


def validation_errors(inputs, outputs, fold, alphas=ALPHAS):
    errors = dict.fromkeys(alphas, 0.0)
    for alpha in alphas:
        for held in range(fold.max() + 1):
            fitted = (fold >= 0) & (fold != held)
            predicted = ridge(inputs[fitted], outputs[fitted], alpha).predict(inputs[fold == held])
            errors[alpha] += ((outputs[fold == held].ravel() - predicted.ravel()) ** 2).sum()
    return errors


def best_alpha(inputs, outputs, fold, alphas=ALPHAS):
    errors = validation_errors(inputs, outputs, fold, alphas)
    return min(reversed(alphas), key=errors.get)


def unexplained_variance(inputs, outputs, fold, alpha):
    predicted = ridge(inputs[fold >= 0], outputs[fold >= 0], alpha).predict(inputs[fold == -1])
    return 1 - r2_score(outputs[fold == -1], predicted, multioutput="variance_weighted")


def jackknife_margin(statistic, blocks):
    """The half-width of the 95% interval of `statistic(rows)`, leaving out one block at a time."""
    from scipy.stats import t

    values = np.array([statistic(blocks != block) for block in np.unique(blocks)])
    return t.ppf(0.975, len(values) - 1) * np.sqrt((len(values) - 1) * values.var())


class PlainModel:
    """One utterance at a time through `transformers`."""

    def __init__(self, model_id):
        self.network = AutoModel.from_pretrained(model_id).eval()
        self.is_speech = self.network.main_input_name != "input_ids"
        self.prepare = (AutoFeatureExtractor if self.is_speech else AutoTokenizer).from_pretrained(model_id)

    def states(self, audio_path, text):
        """(layers, positions, units)"""
        if self.is_speech:
            samples, rate = soundfile.read(audio_path, dtype="float32")
            inputs = self.prepare(samples, sampling_rate=rate, return_tensors="pt")
        else:
            inputs = self.prepare(text, return_tensors="pt")
        with torch.no_grad():
            return torch.cat(self.network(**inputs, output_hidden_states=True).hidden_states).numpy()
