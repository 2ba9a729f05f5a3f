"""The encoding study: 13 layers, the full probe and 8 ablations, 9 alphas, 5 folds."""

import warnings
from functools import partial

import himalaya.ridge
import numpy as np
import psutil
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import actstore
import cluster
import probes
from benchmarks import data, measure
from benchmarks.data import ABLATIONS, ALPHAS, FEATURES

# Peers are timed on some fits, and the mean is multiplied up. The nine fits have 502 columns on average.
# These three have 498, and the first alone has 431, so the estimates favour the peers.
TIMED = (["speaker"], ["lexicon"], [])
FITS = 1 + len(ABLATIONS)
HIMALAYA_ROWS = 30_000  # its memory and time grow with the square of the rows; we scale only linearly


def study(path, **options):
    return probes.encode(actstore.open(path)["model"], FEATURES, ablate=ABLATIONS, **options)


def _study_alone(path, runs=5):
    seconds, fit = measure.median_time(lambda: study(path), cold=True, runs=runs)
    return seconds, fit, measure.peak_gigabytes()


def _time_peer(name, make, dataset, timed, stacked, tolerance):
    """A peer's time for each layer and fit, from float32 arrays that are in memory already."""
    fit = probes.encode(dataset.isel(layer=[0]), FEATURES, ablate=ABLATIONS).isel(layer=0)
    fold, seconds = fit.fold.values, []
    training, test = fold >= 0, fold == -1
    wanted = dataset.activations.variable[0, test].values.astype(float)
    for removed in timed:
        features = data.design_matrix(dataset, set(FEATURES) - set(removed), training)
        layers = stacked if removed or len(fold) < 100_000 else 1 + stacked // 2  # as many as fit in 24 GB
        known = np.hstack([layer[training].values for layer in dataset.activations.variable[:layers]])
        peer, ours = make(PredefinedSplit(fold[training])), fit.sel(removed="+".join(removed) or "none")
        with warnings.catch_warnings(action="ignore"):
            seconds.append(measure.timed(partial(peer.fit, features[training], known))[0] / layers)
        predicted = peer.predict(features[test])[:, : wanted.shape[1]]
        uv = 1 - r2_score(wanted, predicted, multioutput="variance_weighted")
        agreement = measure.agree("UV", float(ours.uv), uv, tolerance)
        if isinstance(peer, GridSearchCV):
            measure.agree("alpha", float(ours.alpha), peer.best_params_["alpha"], 0)
        print(f"  {name}, {features.shape} to {layers} layers: {seconds[-1]:.1f} s a layer; {agreement}")
    return np.mean(seconds)


def _fastest_peer(path, stacked):
    def grid(folds):
        return GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=folds, scoring="neg_mean_squared_error")

    def himalayan(folds):
        options = {"local_alpha": False, "n_alphas_batch": 1, "warn": False}
        return himalaya.ridge.RidgeCV(ALPHAS, fit_intercept=True, cv=folds, solver_params=options)

    dataset = actstore.open(path)["model"]
    step = -(-dataset.sizes["row"] // HIMALAYA_ROWS)
    fewer = dataset.isel(row=slice(None, None, step))
    each = {
        # These two choose alpha by their own criteria, and may take a neighbouring one.
        "RidgeCV": _time_peer("RidgeCV", lambda _: RidgeCV(ALPHAS), dataset, TIMED, stacked, 2e-3),
        "himalaya": step * _time_peer("himalaya", himalayan, fewer, TIMED[:1], 1, 2e-3),
        "GridSearchCV": _time_peer("GridSearchCV", grid, dataset, TIMED[:1], 1, 1e-5),
    }
    totals = {name: seconds * FITS * dataset.sizes["layer"] for name, seconds in each.items()}
    print("peers, multiplied up:", ", ".join(f"{name} {seconds:,.0f} s" for name, seconds in totals.items()))
    return min(totals.values())


def _ours(path):
    seconds, _, memory = measure.in_fresh_process(_study_alone, path)
    print(f"actstore: {seconds:.2f} s from the store, with an empty cache; peak {memory:.2f} GB")
    return seconds


def _beside_peers(path, stacked):
    seconds = _ours(path)
    print(f"=> {_fastest_peer(path, stacked) / seconds:.0f}x the fastest peer")


def _new_questions(path, cold):
    """Each is timed once, since asking again would be faster still."""

    def ask(features, ablate):
        return measure.timed(lambda: probes.encode(actstore.open(path)["model"], features, ablate=ablate))[0]

    pairs = [["acoustics", "phonetics"], ["acoustics", "syntax"], ["phonetics", "syntax"]]
    subsets = [
        [name for name in FEATURES if name != left_out] for left_out in ("acoustics", "phonetics", "syntax")
    ]
    questions = {
        "another subset of four sets": [ask(subset, []) for subset in subsets],
        "the full probe and another ablation": [ask(FEATURES, [pair]) for pair in pairs],
    }
    for name, seconds in questions.items():
        print(
            f"=> cached, {name}: {np.median(seconds):.2f} s, {cold / np.median(seconds):.1f}x the cold study"
        )


def paper_size(folder):
    """230,000 rows, 682 columns, 13 layers of 768 units; then other questions from the cache"""
    path = data.stored(folder, 230_000, 13)
    seconds = _ours(path)
    _new_questions(path, seconds)
    distinct = measure.in_fresh_process(_study_without_repeats, path)
    print(f"actstore, if no word vector repeats: {distinct:.2f} s")
    peer = _fastest_peer(path, stacked=3)
    print(f"=> {peer / seconds:.0f}x the fastest peer; {peer / distinct:.0f}x if no word vector repeats")


def _study_without_repeats(path):
    dataset = actstore.open(path)["model"]
    dataset["lexicon"] = dataset.lexicon + np.random.default_rng(0).standard_normal(
        dataset.lexicon.shape, np.float32
    )
    return measure.median_time(lambda: probes.encode(dataset, FEATURES, ablate=ABLATIONS), cold=True)[0]


def on_ray(folder):
    """the paper-size study on an embedded Ray"""
    path = data.stored(folder, 230_000, 13)
    with cluster.connect() as ray:
        seconds, _ = measure.median_time(lambda: study(path, executor=ray), cold=True)
        memory = max(measure.peak_gigabytes(each.pid) for each in psutil.Process().children(recursive=True))
    print(f"=> {seconds:.2f} s; peak {memory:.2f} GB in any worker")


def memory(folder):
    """one layer at 230,000 rows and at ten times as many"""
    for rows in (230_000, 2_300_000):
        seconds, _, peak = measure.in_fresh_process(_study_alone, data.stored(folder, rows, 1), 1)
        print(f"=> {rows:,} rows: peak {peak:.2f} GB, {seconds:.1f} s")


def small(folder):
    """5,000 rows, 13 layers of 768 units"""
    _beside_peers(data.stored(folder, 5_000, 13), stacked=13)


def wide(folder):
    """20,000 rows, 2 layers of 4,096 units"""
    _beside_peers(data.stored(folder, 20_000, 2, 4096), stacked=2)


CASES = {
    "encode": paper_size,
    "encode-ray": on_ray,
    "encode-memory": memory,
    "encode-small": small,
    "encode-wide": wide,
}
