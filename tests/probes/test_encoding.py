import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from himalaya.ridge import solve_group_ridge_random_search
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC

import actstore
import probes
from actstore import InputError
from probes import streaming
from tests import reference
from tests.samples import awkward, simulate

SETS = ["acoustics", "lexicon", "speaker", "phone"]
DATA = simulate()


def kept_by(removed, names=SETS):
    return [name for name in names if name not in removed.split("+")]


def assert_matches_reference(fit, dataset, names=SETS, scale=True):
    fold = fit.fold.values
    for layer, removed in itertools.product(fit.layer.values, fit.removed.values):
        inputs = reference.design(dataset, kept_by(removed, names), fold >= 0, scale)
        outputs = dataset.activations.sel(layer=layer).values.astype(float)
        ours = fit.sel(layer=layer, removed=removed)
        assert ours.alpha == reference.best_alpha(inputs, outputs, fold)
        assert ours.uv == pytest.approx(
            reference.unexplained_variance(inputs, outputs, fold, float(ours.alpha)), abs=1e-5
        )


@given(awkward(), st.booleans(), st.sampled_from(["cpu", "torch"]))
def test_uv_and_alphas_match_scikit_learn(dataset, scale, device):
    fit = probes.encode(
        dataset, SETS, ablate=["speaker", ["acoustics", "lexicon"], SETS], scale=scale, device=device
    )
    assert_matches_reference(fit, dataset, scale=scale)


@pytest.mark.gpu
@given(awkward())
def test_every_probe_gives_the_cpus_numbers_on_a_gpu(dataset):
    calls = [
        partial(probes.encode, dataset, SETS, per_unit=True),
        partial(probes.decode, dataset, ["phone", "acoustics"]),
        partial(probes.decode, dataset, "speaker", method="logistic"),
        partial(probes.retrieve, dataset, "lexicon"),
        partial(probes.similarity, dataset, dataset),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTSTORE_CACHE_GB", "0")
        for call in calls:
            xr.testing.assert_allclose(call(device="cuda"), call(), atol=1e-4)


def test_real_activations_and_features_match_scikit_learn(store_path):
    dataset = actstore.open(store_path)["speech"].isel(row=slice(None, None, 3), layer=[2])
    fit = probes.encode(dataset, ["acoustics", "phonetics", "speaker", "syntax", "lexicon"], ablate=[])
    syntax = ["pos", "dependency", "token_depth", "tree_depth", "word_position", "word_count"]
    assert_matches_reference(fit, dataset, ["acoustics", "phonetics", "speaker", *syntax, "lexicon"])


def test_the_result_has_the_documented_shape():
    fit = probes.encode(DATA, SETS, ablate=[["speaker"], ["acoustics", "speaker"]])
    assert list(fit.removed.values) == ["none", "speaker", "acoustics+speaker"]
    assert fit.uv.dims == fit.gap_low.dims == fit.alpha.dims == ("layer", "removed")
    xr.testing.assert_allclose(fit.gap, fit.uv - fit.uv.sel(removed="none", drop=True))
    assert set(fit.fold.values) == {-1, 0, 1, 2, 3, 4}
    assert list(probes.encode(DATA, SETS).removed.values) == ["none", *SETS]


def test_any_form_of_the_dataset_gives_the_same_numbers(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTSTORE_CACHE_GB", "0")
    expected = probes.encode(DATA, SETS)
    stored = actstore.write(tmp_path / "a.zarr", DATA, name="a")["a"]
    foreign = xr.open_zarr(tmp_path / "a.zarr", group="a", consolidated=False, chunks=None)
    reordered = stored.isel(row=np.random.default_rng(0).permutation(600))
    numbered = DATA.assign_coords(speaker=("row", [int(name[1]) for name in DATA.speaker.values]))
    with ThreadPoolExecutor(2) as pool:
        fits = [
            probes.encode(each, SETS)
            for each in (stored, foreign, reordered, DATA.transpose(), stored.transpose())
        ]
        fits.append(probes.encode(stored, SETS, executor=pool))
    monkeypatch.setattr(streaming, "_SLAB_ROWS", (50, 50))
    monkeypatch.setattr(streaming, "_TILE_ROWS", 4)
    for fit in [*fits, probes.encode(stored, SETS)]:
        xr.testing.assert_allclose(
            fit[["uv", "gap_low", "alpha"]], expected[["uv", "gap_low", "alpha"]], atol=1e-6
        )
    xr.testing.assert_allclose(
        probes.encode(stored.sel(layer=1), SETS).uv, expected.uv.sel(layer=[1]), atol=1e-6
    )
    assert_matches_reference(probes.encode(numbered, SETS, ablate=[]), DATA)


class Counting(ThreadPoolExecutor):
    slots, tasks = 8, 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


@pytest.mark.parametrize(("slab_rows", "device"), [(70, "cpu"), (70, "torch"), (400, "cpu")])
def test_many_workers_share_the_rows_of_few_layers(tmp_path, monkeypatch, slab_rows, device):
    """With 400 rows to a slab, some workers get none."""
    monkeypatch.setenv("ACTSTORE_CACHE_GB", "0")
    monkeypatch.setattr(streaming, "_SLAB_ROWS", (slab_rows, slab_rows))
    monkeypatch.setattr("probes.statistics._ROWS_WORTH_A_CELL", 1)
    stored = actstore.write(tmp_path / "a.zarr", DATA, name="a")["a"]
    with Counting(2) as pool:
        probes.encode(DATA, SETS, executor=pool)
        assert pool.tasks == 1 + 2  # rows in memory are not sent to many
        pool.tasks = 0
        fit = probes.encode(stored, SETS, per_unit=True, weights=True, executor=pool, device=device)
        assert pool.tasks == 5 + 2 * 4 + 2  # parts of the features, parts of each layer, and the fits
        broken = DATA.copy(deep=True)
        broken.activations[1, -1, 0] = np.inf
        with pytest.raises(InputError, match="infinite"):
            probes.encode(actstore.write(tmp_path / "a.zarr", broken, name="b")["b"], SETS, executor=pool)
    assert_matches_reference(fit, DATA)
    xr.testing.assert_allclose(fit, probes.encode(stored, SETS, per_unit=True, weights=True), atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_merging_equal_word_vectors_changes_nothing(device, monkeypatch):
    words = np.unique(DATA.word.values, return_inverse=True)[1]
    vectors = np.random.default_rng(0).normal(size=(40, 200)).astype(np.float32)[words % 9]
    vectors[::7, 0] += 1  # to a signature that ignores this column, these rows look like their words'
    monkeypatch.setattr(streaming, "_signatures", lambda values: values[:, 1])
    dataset = DATA.drop_vars("lexicon").assign(lexicon=(("row", "lexicon_column"), vectors))
    merged, original = [], streaming._repeating_variable
    monkeypatch.setattr(
        streaming, "_repeating_variable", lambda *each: merged.append(original(*each)) or merged[-1]
    )
    assert_matches_reference(probes.encode(dataset, SETS, ablate=["phone"], device=device), dataset)
    assert merged[0][0] == slice(3, 203)


def test_a_stored_set_keeps_its_members_whatever_is_derived_or_replaced(store_path):
    dataset = actstore.open(store_path)["speech"].isel(layer=[0])
    edited = dataset.assign(
        square=dataset.acoustics**2, noun=dataset.pos == "NOUN", pos=("row", dataset.pos.values)
    )
    xr.testing.assert_equal(*(probes.encode(each, ["acoustics", "syntax"]) for each in (edited, dataset)))
    assert probes.encode(edited, ["acoustics", "square"], predictions=True).attrs["columns"] == 50


@pytest.mark.parametrize("dtype", ["Float64", "Int64", object])
def test_numbers_stay_numbers_in_pandas_dtypes(dtype, tmp_path):
    numbers = DATA.acoustics.values[:, 1].round().astype(float)
    dataset = DATA.assign(pitch=("row", pd.Series(numbers).astype(dtype).values))
    expected = probes.encode(DATA.assign(pitch=("row", numbers)), "pitch")
    for each in (dataset, actstore.write(tmp_path / "a.zarr", dataset, name="a")["a"]):
        xr.testing.assert_allclose(probes.encode(each, "pitch"), expected)


def test_unusual_row_labels_survive_a_fit_and_saving(tmp_path):
    times = ("row", np.arange(600) * np.timedelta64(20, "ms"))
    dataset = DATA.assign_coords(time=times, position=("row", np.arange(600))).set_index(
        row=["utterance", "position"]
    )
    probes.save(probes.encode(dataset, SETS, predictions=True), tmp_path / "fit.zarr")
    np.testing.assert_allclose(probes.load(tmp_path / "fit.zarr").uv, probes.encode(DATA, SETS).uv)


def test_a_mapping_makes_its_own_sets():
    fit = probes.encode(DATA, {"sound": ["acoustics", "phone"], "rest": ["lexicon", "speaker"]})
    expected = probes.encode(DATA, SETS, ablate=[["acoustics", "phone"]])
    np.testing.assert_allclose(
        fit.uv.sel(removed="sound"), expected.uv.sel(removed="acoustics+phone"), atol=1e-7
    )


def test_the_interval_is_a_paired_jackknife_over_groups():
    fit = probes.encode(DATA, SETS, ablate=["phone"], predictions=True).sel(layer=1)
    test = DATA.isel(row=fit.fold.values == -1).sel(layer=1)
    errors = ((fit.predictions.values - test.activations.values) ** 2).sum(2)
    totals = ((test.activations.values - test.activations.values.mean(0)) ** 2).sum(1)
    margin = reference.jackknife_margin(
        lambda rows: (errors[1] - errors[0])[rows].sum() / totals[rows].sum(), test.utterance.values
    )
    gap = fit.sel(removed="phone")
    assert (gap.gap_high - gap.gap, gap.gap - gap.gap_low) == pytest.approx((margin, margin), rel=1e-4)


@given(awkward(), st.sampled_from(["cpu", "torch"]))
def test_units_weights_and_predictions_match_scikit_learn(dataset, device):
    fit = probes.encode(
        dataset, SETS, ablate=["lexicon"], alphas=[3], per_unit=True, predictions=True, device=device
    )
    fit, fold = fit.isel(layer=0).sel(removed="lexicon"), fit.fold.values
    inputs = reference.design(dataset, kept_by("lexicon"), fold >= 0)
    outputs = dataset.activations[0].values.astype(float)
    expected = reference.ridge(inputs[fold >= 0], outputs[fold >= 0], 3).predict(inputs[fold == -1])
    np.testing.assert_allclose(fit.predictions, expected, atol=1e-4, rtol=0)
    varies = outputs.std(0) > 0
    r2 = r2_score(outputs[fold == -1], expected, multioutput="raw_values")
    np.testing.assert_allclose(fit.unit_r2, np.where(varies, r2, np.nan), atol=1e-4)
    assert not fit.weights[fit.input_variable == "lexicon"].any()


def test_shares_match_their_definitions():
    fit = probes.encode(DATA, SETS[:3], shares=True).sel(layer=0)
    fold, outputs = fit.fold.values, DATA.activations[0].values.astype(float)

    def r2(names):
        inputs = reference.design(DATA, names, fold >= 0)
        alpha = reference.best_alpha(inputs, outputs, fold)
        return 1 - reference.unexplained_variance(inputs, outputs, fold, alpha) if names else 0

    value = {
        frozenset(names): r2(names) for size in range(4) for names in itertools.combinations(SETS[:3], size)
    }
    full = frozenset(SETS[:3])
    for name in full:
        before = [frozenset(order[: order.index(name)]) for order in itertools.permutations(full)]
        ours = fit.sel(feature_set=name)
        assert ours.shapley == pytest.approx(
            np.mean([value[each | {name}] - value[each] for each in before]), abs=1e-5
        )
        assert ours.alone == pytest.approx(value[frozenset([name])], abs=1e-5)
        assert ours.unique == pytest.approx(value[full] - value[full - {name}], abs=1e-5)
        assert ours.unique == pytest.approx(float(fit.common.sel(among=name)))
        assert ours.alone == pytest.approx(
            float(fit.common[[name in among for among in fit.among.values]].sum())
        )
        assert ours.shared == pytest.approx(float(ours.alone - ours.unique))
    assert fit.shapley.sum() == pytest.approx(1 - float(fit.uv[0]))
    assert fit.common.sum() == pytest.approx(1 - float(fit.uv[0]))
    np.testing.assert_allclose(probes.encode(DATA, SETS[:3], alone=True).alone[0], fit.alone)


@pytest.mark.filterwarnings("ignore:Solving banded ridge is slower")
@given(awkward(), st.sampled_from(["cpu", "torch"]))
def test_banded_ridge_matches_himalaya_and_validates_no_worse_than_ridge(dataset, device):
    fit = probes.encode(dataset, SETS, ablate=[], method="banded", device=device).isel(layer=0, removed=0)
    fold, outputs = fit.fold.values, dataset.activations[0].values.astype(float)
    bands = [reference.design(dataset, [name], fold >= 0) for name in SETS]
    gammas = 1 / fit.alpha.values
    _, weights, _, intercept = solve_group_ridge_random_search(
        [band[fold >= 0] for band in bands],
        outputs[fold >= 0],
        n_iter=gammas[None],
        alphas=1.0,
        fit_intercept=True,
        return_weights=True,
        cv=2,
        progress_bar=False,
    )
    predicted = np.hstack(bands)[fold == -1] @ weights + intercept
    assert fit.uv == pytest.approx(
        1 - r2_score(outputs[fold == -1], predicted, multioutput="variance_weighted"), abs=1e-4
    )
    rescaled = np.hstack([band * math.sqrt(gamma) for band, gamma in zip(bands, gammas, strict=True)])
    plain = min(reference.validation_errors(np.hstack(bands), outputs, fold).values())
    assert reference.validation_errors(rescaled, outputs, fold, [1.0])[1.0] <= plain * (1 + 1e-6)


def test_banded_ridge_shrinks_a_useless_set_away():
    noise = np.random.default_rng(0).normal(size=(600, 150))
    dataset = DATA.assign(noise=(("row", "noise_column"), noise))
    banded, plain = (
        probes.encode(dataset, [*SETS, "noise"], ablate=["noise"], method=each)
        for each in ("banded", "ridge")
    )
    assert (banded.alpha.sel(removed="none", feature_set="noise") > 1e3).all()
    assert (abs(banded.gap) < 0.002).all()
    assert (plain.gap.sel(removed="noise") < -0.01).all()


def test_a_scikit_learn_regressor_stands_in():
    ours, theirs = probes.encode(DATA, SETS, alphas=[10]), probes.encode(DATA, SETS, method=Ridge(10))
    xr.testing.assert_allclose(theirs[["uv", "gap_low"]], ours[["uv", "gap_low"]], atol=1e-5)
    bent = DATA.assign(activations=xr.ones_like(DATA.activations) * DATA.acoustics[:, 0] ** 2)
    linear, nonlinear = (
        probes.encode(bent, ["acoustics"], method=each).uv[0, 0]
        for each in (LinearRegression(), KNeighborsRegressor())
    )
    assert nonlinear < 0.5 < 0.9 < linear


def test_a_shuffled_set_is_a_null_of_the_same_width():
    fit = probes.encode(DATA, ["acoustics", "lexicon", "shuffled:lexicon"], weights=True)
    assert (fit.input_variable == "shuffled:lexicon").sum() == 6
    assert (fit.gap.sel(removed="lexicon") > 0.1).all()
    assert (fit.gap.sel(removed="shuffled:lexicon") < 0).all()  # it only costs


def test_rows_with_missing_features_leave_every_ablation():
    dataset = DATA.copy(deep=True)
    dataset.acoustics[:7, 1] = np.nan
    dataset.lexicon[7, 0] = np.inf
    dataset.phone.values[20:23] = ""
    with pytest.warns(
        probes.RowsLeftOutWarning, match="7 have no acoustics, 1 have no lexicon, 3 have no phone"
    ):
        fit = probes.encode(dataset, SETS)
    assert list(np.flatnonzero(fit.fold == -2)) == [*range(8), 20, 21, 22]
    assert list(fit.left_out.values[[0, 7, 8, 20]]) == ["no acoustics", "no lexicon", "", "no phone"]
    assert_matches_reference(fit.isel(row=fit.fold > -2), dataset.isel(row=fit.fold > -2))


def test_the_result_shows_where_the_variance_sits():
    dataset = simulate(units=50).copy(deep=True)
    dataset.activations[0, :, 3] *= 100
    dataset.activations[1, ::100] *= 100
    fit = probes.encode(dataset, SETS)
    variances = np.sort(dataset.activations.values.astype(float).var(1))
    np.testing.assert_allclose(
        fit.largest_units_share, variances[:, -5:].sum(1) / variances.sum(1), atol=1e-5
    )
    assert fit.largest_rows_share[0] < 0.2 < 0.9 < fit.largest_rows_share[1]


def broken(value):
    dataset = DATA.copy(deep=True)
    dataset.activations[1, 5, 2] = value
    return dataset


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (DATA, {"features": ["acoustic"]}, "Did you mean 'acoustics'"),
        (DATA, {"features": ["activations"]}, "Unknown feature"),
        (DATA, {"features": {"a": "phone", "b": "phone"}}, "share a variable"),
        (DATA, {"ablate": ["word"]}, "Unknown feature set to ablate 'word'"),
        (DATA, {"alphas": [0, 1]}, "must be positive"),
        (DATA, {"method": "rigde"}, "Did you mean 'ridge'"),
        (DATA, {"method": LinearSVC()}, "needs a regressor"),
        (DATA, {"device": "gpu"}, "Unknown device"),
        (DATA, {"split": probes.Split(group="speaker")}, "Too few groups: splitting by speaker"),
        (DATA.assign(acoustics=DATA.acoustics * np.nan), {}, "600 have no acoustics"),
        (DATA.assign(acoustics=DATA.acoustics * [1, 1e6, 1]), {"scale": False}, "Leave scaling on"),
        (DATA.assign(activations=DATA.activations * 0 + 0.1), {}, "layer:0 is constant"),
        (broken(np.nan), {}, "layer:1 holds NaN"),
        (broken(np.inf), {}, "layer:1 holds NaN, infinite"),
        (DATA.activations, {}, "Expected an xarray.Dataset"),
    ],
)
def test_bad_input_is_named(dataset, options, message):
    with pytest.raises(InputError, match=message):
        probes.encode(dataset, **{"features": SETS} | options)


def test_a_label_with_too_many_classes_is_refused_quickly():
    dataset = simulate(utterances=3000, layers=1).assign_coords(id=("row", np.arange(30000).astype(str)))
    with pytest.raises(InputError, match="over the limit"):
        probes.encode(dataset, ["id"])
