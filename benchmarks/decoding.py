"""Decoding probes, one layer at a time."""

import numpy as np
from joblib import Parallel, delayed
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV

import actstore
import probes
from actstore.work import cores
from benchmarks import data, measure


def _layer(path):
    return actstore.open(path)["model"].isel(layer=[0])


def _ridge(path, target="speaker"):
    seconds, fit = measure.median_time(lambda: probes.decode(_layer(path), target), cold=True)
    dataset, fold = _layer(path), fit.fold.values
    training, test, labels = fold >= 0, fold == -1, dataset[target].values
    inputs = data.z_scored(dataset.activations.values[0], training)
    peer = RidgeClassifierCV(data.ALPHAS)
    theirs, _ = measure.timed(
        lambda: peer.fit(inputs[training], labels[training]).score(inputs[test], labels[test])
    )
    # The peer validates row by row and may pick another alpha, so the answer is checked at ours.
    check = RidgeClassifier(fit.alpha.item()).fit(inputs[training].astype(float), labels[training])
    agreement = measure.agree("accuracy", fit.accuracy.item(), check.score(inputs[test], labels[test]), 1e-3)
    own = peer.score(inputs[test], labels[test])
    print(f"actstore {seconds:.2f} s, accuracy {fit.accuracy.item():.4f} at alpha {fit.alpha.item():g}")
    print(
        f"RidgeClassifierCV {theirs:.1f} s, accuracy {own:.4f} at alpha {peer.alpha_:g}; at ours, {agreement}"
    )
    print(f"=> {theirs / seconds:.1f}x")


def _objective(logits, truth, weights):
    """scikit-learn's, at C = 1. `weights` are (units, classes); two classes count as one column."""
    weights = np.diff(weights) if weights.shape[1] == 2 else weights
    return -log_softmax(logits, axis=1)[np.arange(len(truth)), truth].sum() + (weights**2).sum() / 2


def _logistic(path):
    targets = data.ARTICULATION
    seconds, fit = measure.median_time(
        lambda: probes.decode(_layer(path), targets, method="logistic", weights=True), cold=True
    )
    dataset, training = _layer(path), fit.fold.values >= 0
    raw = dataset.activations.values[0][training]
    inputs, exact = data.z_scored(raw, slice(None)), raw.astype(float)
    truths = [np.unique(dataset[name].values[training], return_inverse=True)[1] for name in targets]
    # One single-threaded process for each core is the peer's fastest setting. Their start is not timed.
    with Parallel(cores()) as parallel:
        parallel(delayed(LogisticRegression().fit)(inputs[:99], truth[:99]) for truth in truths)
        fits = [delayed(LogisticRegression(max_iter=1000).fit)(inputs, truth) for truth in truths]
        theirs, peers = measure.timed(lambda: parallel(fits))
    steps, margins = [], []
    for name, truth, peer in zip(targets, truths, peers, strict=True):
        weights, intercept = peer.coef_.T.astype(float), peer.intercept_
        if len(intercept) == 1:
            weights, intercept = weights * [0, 1], intercept * [0, 1]
        ours = fit.isel(layer=0, output=fit.output_variable == name)
        our_loss = _objective(
            exact @ ours.weights.values + ours.intercept.values,
            truth,
            ours.weights.values * exact.std(0)[:, None],
        )
        margins.append(1 - our_loss / _objective(inputs @ weights + intercept, truth, weights))
        steps.append(peer.n_iter_.max())
    if min(margins) < 0:
        raise AssertionError(f"Our loss is higher than the peer's, by {-min(margins):.1e} of it")
    print(f"actstore {seconds:.2f} s, loss lower by a share of {min(margins):.1e} to {max(margins):.1e}")
    print(f"LogisticRegression {theirs:.1f} s, {min(steps)} to {max(steps)} iterations")
    layers = actstore.open(path)["model"].sizes["layer"]
    together, _ = measure.timed(
        lambda: probes.decode(actstore.open(path)["model"], targets, method="logistic")
    )
    print(f"actstore, all {layers} layers in one call: {together / layers:.2f} s a layer")
    print(f"=> {theirs / seconds:.1f}x on one layer alone; {theirs * layers / together:.1f}x on all")


def ridge(folder):
    """251 speakers from 768 units, 94,000 training rows"""
    _ridge(data.stored(folder, 117_500, 1))


def logistic(folder):
    """18 articulatory features from 768 units, 76,000 training rows"""
    _logistic(data.stored(folder, 95_000, 13))


def small(folder):
    """both, at 5,000 rows"""
    path = data.stored(folder, 5_000, 13)
    _ridge(path, "dependency")  # most speakers have a single utterance here
    _logistic(path)


def wide(folder):
    """both, at 20,000 rows of 4,096 units"""
    path = data.stored(folder, 20_000, 2, 4096)
    _ridge(path)
    _logistic(path)


CASES = {"ridge": ridge, "logistic": logistic, "decode-small": small, "decode-wide": wide}
