import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

import actstore
import probes
from actstore import InputError
from probes.infonce import infonce_loss
from tests import reference


def trials(seed=0, count=300, sentences=200, noise=2.0, width=10):
    """An encoder that hears its sentence's meaning through noise, and a text model that holds the meaning."""
    random = np.random.default_rng(seed)
    said = random.integers(sentences, size=count)
    meanings = random.normal(size=(sentences, 6)) * [1, 2, 3, 1, 1, 9] + 50
    trial = np.arange(count).repeat(random.integers(1, 6, size=count))
    heard = StandardScaler().fit_transform(meanings)[said[trial]] @ random.normal(size=(6, width))
    heard = np.stack([heard + noise * random.normal(size=heard.shape), random.normal(size=heard.shape)])
    labels = {"utterance": ("row", trial.astype(str)), "sentence": ("row", said[trial].astype(str))}
    encoder = xr.Dataset(
        {"activations": (("layer", "row", "unit"), heard), "meaning": (("row", "k"), meanings[said[trial]])},
        labels,
    )
    text = np.stack([meanings[said] * 0, meanings[said], meanings[said] * 0])[:, ::-1]
    return encoder, xr.Dataset(
        {"activations": (("layer", "row", "unit"), text)},
        {"utterance": ("row", np.arange(count)[::-1].astype(str))},
    )


@given(st.integers(0, 99), st.sampled_from([10, 120]), st.sampled_from(["cpu", "torch"]))
def test_ridge_retrieval_matches_a_direct_computation(seed, width, device):
    encoder, text = trials(seed, count=80, sentences=70, noise=width / 4, width=width)
    fit = probes.retrieve(encoder.sel(layer=[0]), text, device=device).isel(layer=0)
    fold, pooled = (
        fit.fold.values,
        encoder.isel(layer=0)
        .groupby("utterance")
        .mean()
        .sel(utterance=fit.row.values)
        .rename(utterance="row"),
    )
    inputs, outputs = (reference.design(pooled, [name], fold >= 0) for name in ("activations", "meaning"))
    assert fit.alpha == reference.best_alpha(inputs, outputs, fold)
    predicted = reference.ridge(inputs[fold >= 0], outputs[fold >= 0], float(fit.alpha)).predict(
        inputs[fold == -1]
    )
    said = encoder.sentence.groupby("utterance").first().sel(utterance=fit.row.values).values
    _, first, truth = np.unique(said[fold == -1], return_index=True, return_inverse=True)
    cosines = cosine_similarity(predicted, outputs[fold == -1][first])
    ranks = np.array([(row >= row[true]).sum() for row, true in zip(cosines, truth, strict=True)])
    np.testing.assert_array_equal(fit["rank"], ranks)
    seen = np.isin(said[fold == -1], said[fold >= 0])
    for name, chosen in (("all", ranks), ("seen", ranks[seen]), ("unseen", ranks[~seen])):
        ours = fit.sel(trials=name)
        assert ours.test_trials == len(chosen)
        assert (ours.top1, ours.top5, ours.mrr) == pytest.approx(
            [np.mean(each) for each in (chosen == 1, chosen <= 5, 1 / chosen)]
        )
    assert fit.top1_baseline[0] == pytest.approx(1 / len(first))
    assert fit.top5_baseline[0] == pytest.approx(5 / len(first))
    assert fit.mrr_baseline[0] == pytest.approx(
        sum(1 / rank for rank in range(1, len(first) + 1)) / len(first)
    )


def test_a_feature_gives_the_same_targets_and_equal_targets_are_one_sentence():
    encoder, text = trials()
    expected = probes.retrieve(encoder, text)
    xr.testing.assert_allclose(probes.retrieve(encoder.drop_vars("sentence"), "meaning"), expected)
    assert expected.attrs["candidates"] < expected.attrs["test_rows"]
    assert expected.top1_low[0, 0] > 0.3
    assert expected.mrr_low[1, 0] < expected.mrr_baseline[1, 0] < expected.mrr_high[1, 0]


@pytest.mark.parametrize("method", ["ridge", "infonce"])
def test_ties_never_count_in_our_favour(method):
    encoder, text = trials()
    deaf = probes.retrieve(encoder.assign(activations=encoder.activations * 0 + 3), text, method=method)
    assert (deaf.top1[:, 0] <= deaf.top1_baseline[:, 0] * 3).all()
    same = probes.retrieve(
        encoder, text, target_layer=0, method=method
    )  # every sentence has one and the same target
    assert (same["rank"] == same.attrs["candidates"]).all()


def test_the_fit_never_sees_the_test_trials_targets():
    encoder, _ = trials()
    fit = probes.retrieve(encoder, "meaning")
    is_test = encoder.utterance.isin(fit.test_row.values)
    changed = probes.retrieve(encoder.assign(meaning=encoder.meaning + 1e4 * is_test), "meaning")
    xr.testing.assert_equal(changed.alpha, fit.alpha)


def test_infonce_learns_its_temperature_and_is_seeded():
    encoder, text = trials(count=1500, sentences=1200)
    fit, again, ridge = (
        probes.retrieve(encoder, text, method=method) for method in ("infonce", "infonce", "ridge")
    )
    xr.testing.assert_allclose(fit, again)
    assert fit.mrr[0, 0] > ridge.mrr[0, 0] - 0.02
    assert fit.temperature[0] != pytest.approx(0.07, abs=1e-3)
    assert fit.temperature[1] > 2 * fit.temperature[0]  # noise earns no confidence
    assert fit.top5[1, 0] < 0.06


def test_the_infonce_loss_is_symmetric_and_spares_repeated_sentences():
    outputs, targets = np.random.default_rng(0).normal(size=(2, 5, 3))
    sentences, logits = np.array([0, 1, 1, 2, 3]), cosine_similarity(outputs, targets) / 0.2
    terms = [
        np.log(np.exp(line[(sentences != sentences[i]) | (np.arange(5) == i)]).sum()) - line[i]
        for side in (logits, logits.T)
        for i, line in enumerate(side)
    ]
    assert float(infonce_loss(*map(torch.tensor, (outputs, targets, sentences, np.log(5))))) == pytest.approx(
        np.mean(terms)
    )


def test_retrieval_between_stored_models(store_path):
    store = actstore.open(store_path)
    fit = probes.retrieve(store["speech"], store["text"], split=probes.Split(test=0.4))
    assert (fit.attrs["targets"], fit.attrs["candidates"]) == ("text, layer 2", 6)
    assert list(fit.test_trials.values) == [6, 0, 6]


def test_trials_without_a_target_are_left_out_and_mistakes_are_named():
    encoder, text = trials()
    with pytest.warns(probes.RowsLeftOutWarning, match="9 have no target"):
        assert (probes.retrieve(encoder, text.isel(row=slice(9, None))).fold == -2).sum() == 9
    with pytest.raises(InputError, match="Unknown target layer"):
        probes.retrieve(encoder, text, target_layer=5)
    with pytest.raises(InputError, match="one variable of numbers"):
        probes.retrieve(encoder, "sentence")
