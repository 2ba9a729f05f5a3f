import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import probes
from actstore import InputError
from tests import reference
from tests.samples import awkward, simulate

DATA = simulate()
NOISIER = DATA.assign(activations=DATA.activations + np.random.default_rng(1).normal(size=(2, 600, 8)))


def test_a_comparison_is_a_paired_jackknife():
    first, second = (probes.decode(each, "phone", predictions=True) for each in (DATA, NOISIER))
    test = DATA.isel(row=first.fold == -1)
    wins = (first.predicted_phone[0].values == test.phone.values) * 1.0 - (
        second.predicted_phone[1].values == test.phone.values
    )
    difference = probes.compare(first.sel(layer=0), second.sel(layer=1)).isel(target=0)
    assert difference.accuracy == pytest.approx(wins.mean())
    assert difference.accuracy_high - wins.mean() == pytest.approx(
        reference.jackknife_margin(lambda rows: wins[rows].mean(), test.utterance.values)
    )


def test_pairing_finds_what_separate_intervals_miss():
    slightly = DATA.assign(activations=0.6 * DATA.activations + 0.4 * NOISIER.activations)
    first, second = (
        probes.encode(each, ["acoustics", "lexicon", "phone", "speaker"]) for each in (DATA, slightly)
    )
    difference = probes.compare(first, second)
    xr.testing.assert_allclose(difference.gap, first.gap - second.gap)
    assert (first.uv_high[:, 0] > second.uv_low[:, 0]).all()
    assert (difference.uv_high[:, 0] < 0).all()
    assert not probes.compare(first, first).uv_high.any()


def test_results_on_other_rows_cannot_be_compared():
    first = probes.decode(DATA.assign_coords(time=("row", np.arange(600.0))), "phone")
    for other, options in (
        (DATA, {"split": probes.Split(seed=1)}),
        (DATA.assign_coords(time=("row", np.arange(600.0) + 1)), {}),
    ):
        with pytest.raises(InputError, match="not tested on the same rows"):
            probes.compare(first, probes.decode(other, "phone", **options))
    with pytest.raises(InputError, match="one kind"):
        probes.compare(first, probes.encode(DATA, "phone"))


def test_repeats_over_seeds():
    repeated = probes.repeat(probes.encode, DATA, ["acoustics", "phone"], seeds=np.arange(3, 6))
    runs = [probes.encode(DATA, ["acoustics", "phone"], split=probes.Split(seed=seed)) for seed in (3, 4, 5)]
    gaps = np.stack([run.gap for run in runs], -1)
    np.testing.assert_allclose(repeated.gap_by_seed, gaps)
    np.testing.assert_allclose(repeated.gap, gaps.mean(-1))
    np.testing.assert_allclose(
        repeated.gap_seed_margin, scipy.stats.sem(gaps, axis=-1) * scipy.stats.t.ppf(0.975, 2)
    )
    np.testing.assert_allclose(repeated.gap_low, np.mean([run.gap_low for run in runs], 0))
    apart = probes.repeat(probes.decode, [DATA, NOISIER], "phone", seeds=[0, 1])
    np.testing.assert_allclose(
        apart.accuracy_by_seed.sel(seed=1),
        probes.decode(NOISIER, "phone", split=probes.Split(seed=1)).accuracy,
    )


def hsic(a, b):
    centre = np.eye(len(a)) - 1 / len(a)
    return np.trace(centre @ a @ (centre @ a).T @ (centre @ b) @ (centre @ b).T)


@given(awkward(), st.sampled_from(["cpu", "torch"]))
def test_cka_and_cca_match_their_definitions(dataset, device):
    other = dataset.drop_vars("activations").assign(
        activations=dataset.lexicon.rename(lexicon_column="unit").expand_dims("layer")
    )
    a, b = dataset.activations.values[0].astype(float), dataset.lexicon.values.astype(float)
    cka = probes.similarity(dataset, other, device=device).similarity.item()
    assert cka == pytest.approx(hsic(a, b) / np.sqrt(hsic(a, a) * hsic(b, b)), abs=1e-5)
    if a.shape[1] > len(a):
        with pytest.raises(InputError, match="perfect correlations"):
            probes.similarity(dataset, other, method="cca")
    else:
        bases = [scipy.linalg.orth(each - each.mean(0), rcond=1e-6) for each in (a, b)]
        cca = probes.similarity(dataset, other, method="cca", device=device).similarity.item()
        assert cca == pytest.approx(np.cos(scipy.linalg.subspace_angles(*bases)).mean(), abs=1e-6)


@pytest.mark.parametrize("method", ["cka", "cca"])
def test_a_model_against_itself_and_against_other_rows(method):
    dataset = simulate(layers=4)
    xr.testing.assert_allclose(
        probes.similarity(dataset, method=method),
        probes.similarity(dataset, dataset, method=method),
        atol=1e-6,
    )
    with pytest.raises(InputError, match="same rows in the same order"):
        probes.similarity(dataset, dataset.isel(row=slice(None, None, -1)), method=method)
