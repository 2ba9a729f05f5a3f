import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score, log_loss, r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import probes
from actstore import InputError
from probes import logistic
from tests import reference
from tests.samples import awkward, simulate

DATA = simulate()
DEVICES = st.sampled_from(["cpu", "torch"])


def layer_inputs(dataset, fold, layer=0, scale=True):
    return reference.design(dataset.isel(layer=layer), ["activations"], fold >= 0, scale)


def macro_f1(truth, predicted):
    return f1_score(truth, predicted, labels=np.unique(truth), average="macro")


@given(awkward(), st.booleans(), DEVICES)
def test_ridge_classification_matches_scikit_learn(dataset, scale, device):
    fit = probes.decode(dataset, ["phone"], scale=scale, predictions=True, device=device).isel(
        layer=0, target=0
    )
    fold, labels = fit.fold.values, dataset.phone.values
    inputs, truth = layer_inputs(dataset, fold, scale=scale), labels[fold == -1]
    signs = np.where(labels[:, None] == np.unique(labels[fold >= 0]), 1.0, -1.0)
    assert fit.alpha == reference.best_alpha(inputs, signs, fold)
    model = RidgeClassifier(float(fit.alpha), solver="svd").fit(inputs[fold >= 0], labels[fold >= 0])
    predicted = model.predict(inputs[fold == -1])
    assert list(fit.predicted_phone.values) == list(predicted)
    assert (fit.accuracy, fit.macro_f1) == pytest.approx(
        (accuracy_score(truth, predicted), macro_f1(truth, predicted))
    )
    commonest = DummyClassifier().fit(inputs[fold >= 0], labels[fold >= 0]).predict(inputs[fold == -1])
    assert fit.accuracy_baseline == pytest.approx(accuracy_score(truth, commonest))
    assert fit.macro_f1_baseline == pytest.approx(macro_f1(truth, commonest))
    assert fit.classes == len(set(truth))
    assert fit.r2.isnull()


@given(awkward(), st.booleans(), DEVICES)
def test_ridge_regression_matches_scikit_learn(dataset, scale, device):
    fit = probes.decode(dataset, ["acoustics", "lexicon"], scale=scale, device=device).isel(layer=0)
    fold = fit.fold.values
    inputs = layer_inputs(dataset, fold, scale=scale)
    for name in ("acoustics", "lexicon"):
        ours, outputs = fit.sel(target=name), reference.design(dataset, [name], fold >= 0, scale)
        assert ours.alpha == reference.best_alpha(inputs, outputs, fold)
        assert ours.r2 == pytest.approx(
            1 - reference.unexplained_variance(inputs, outputs, fold, float(ours.alpha)), abs=1e-6
        )
        mean = np.broadcast_to(outputs[fold >= 0].mean(0), outputs[fold == -1].shape)
        assert ours.r2_baseline == pytest.approx(
            r2_score(outputs[fold == -1], mean, multioutput="variance_weighted")
        )


@given(awkward(), st.sampled_from([0.05, 1.0, 20.0]), DEVICES)
def test_logistic_regression_reaches_scikit_learns_optimum(dataset, c, device):
    dataset = dataset.assign_coords(odd=("row", np.isin(dataset.phone.values, ["p1", "p3"])))
    fit = probes.decode(
        dataset, ["speaker", "phone", "odd"], method="logistic", C=c, weights=True, device=device
    ).isel(layer=0)
    training, raw = fit.fold.values >= 0, dataset.activations.values[0].astype(float)
    scaler = StandardScaler().fit(raw[training])
    for name in fit.target.values:
        labels = dataset[name].values[training].astype(str)
        model = LogisticRegression(C=c, tol=1e-10, max_iter=5000).fit(scaler.transform(raw[training]), labels)
        ours = fit.isel(output=(fit.output_variable == name) & fit.output_column.isin(model.classes_))
        scores = np.exp(raw[training] @ ours.weights.values + ours.intercept.values)
        weights = ours.weights.values * scaler.scale_[:, None]
        weights = weights[:, 1] - weights[:, 0] if name == "odd" else weights
        our_loss = log_loss(labels, scores / scores.sum(1, keepdims=True), normalize=False) + (
            weights**2
        ).sum() / (2 * c)
        chances = model.predict_proba(scaler.transform(raw[training]))
        their_loss = log_loss(labels, chances, normalize=False) + (model.coef_**2).sum() / (2 * c)
        assert our_loss == pytest.approx(their_loss, abs=1e-6 * len(labels))


def test_logistic_scores_and_the_tuned_c_match_scikit_learn():
    dataset, grid = simulate(units=40, utterances=30), [1e-3, 0.1, 10]
    fit = probes.decode(dataset, "phone", method="logistic", C=grid).isel(layer=0, target=0)
    fold, labels = fit.fold.values, dataset.phone.values
    inputs = layer_inputs(dataset, fold)

    def model(c, rows):
        return LogisticRegression(C=c, tol=1e-8, max_iter=2000).fit(inputs[rows], labels[rows])

    def loss(c):
        models = {held: model(c, (fold >= 0) & (fold != held)) for held in range(5)}
        return sum(
            log_loss(labels[fold == held], each.predict_proba(inputs[fold == held]), normalize=False)
            for held, each in models.items()
        )

    assert min(grid, key=loss) == fit.C
    assert fit.accuracy == pytest.approx(
        model(float(fit.C), fold >= 0).score(inputs[fold == -1], labels[fold == -1])
    )


def test_a_fit_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_STEPS", 2)
    with pytest.warns(probes.NotConvergedWarning):
        probes.decode(DATA, "phone", method="logistic")


def test_intervals_and_breakdowns_match_a_direct_count():
    fit = probes.decode(DATA, ["phone", "acoustics"], by="speaker", scale=False, predictions=True).sel(
        layer=1
    )
    test = DATA.isel(row=fit.fold.values == -1)
    truth, predicted, groups = test.phone.values, fit.predicted_phone.values, test.utterance.values
    phone = fit.sel(target="phone")
    for name, metric in (("accuracy", accuracy_score), ("macro_f1", macro_f1)):
        margin = reference.jackknife_margin(
            lambda rows, metric=metric: metric(truth[rows], predicted[rows]), groups
        )
        assert phone[f"{name}_high"] - phone[name] == pytest.approx(margin)
    for speaker in fit.level.values:
        rows, ours = test.speaker.values == speaker, fit.sel(level=speaker)
        right = (truth == predicted)[rows]
        assert ours.by_rows == rows.sum()
        assert ours.by_macro_f1[0] == pytest.approx(macro_f1(truth[rows], predicted[rows]))
        assert ours.by_accuracy_high[0] - right.mean() == pytest.approx(
            reference.jackknife_margin(lambda part, right=right: right[part].mean(), groups[rows])
        )
        assert ours.by_r2[1] == pytest.approx(
            r2_score(test.acoustics[rows], fit.predicted_acoustics[rows], multioutput="variance_weighted"),
            abs=1e-5,
        )


def test_probes_from_features_to_features():
    features = DATA.drop_dims("layer")
    fit = probes.decode(
        features,
        ["lexicon", "word"],
        inputs=["acoustics", ["phone", "acoustics"]],
        alphas=[1],
        predictions=True,
    )
    fold = fit.fold.values
    assert list(fit.inputs.values) == ["acoustics", "phone+acoustics"]
    inputs, outputs = (
        reference.design(DATA, names, fold >= 0) for names in (["phone", "acoustics"], ["lexicon"])
    )
    assert fit.r2[1, 0] == pytest.approx(1 - reference.unexplained_variance(inputs, outputs, fold, 1))
    model = RidgeClassifier(1).fit(inputs[fold >= 0], DATA.word[fold >= 0])
    assert list(fit.predicted_word[1].values) == list(model.predict(inputs[fold == -1]))


def test_conditional_probing_gives_the_gain_over_the_baseline():
    fit = probes.decode(DATA, "acoustics", given="layer:0", alphas=[1], predictions=True).isel(target=0)
    fold = fit.fold.values
    outputs = reference.design(DATA, ["acoustics"], fold >= 0)
    layers = [layer_inputs(DATA, fold, each) for each in (0, 1)]
    alone, both = (
        1 - reference.unexplained_variance(each, outputs, fold, 1) for each in (layers[0], np.hstack(layers))
    )
    assert (fit.r2[1], fit.r2_given[1], fit.r2_gain[1]) == pytest.approx((both, alone, both - alone))
    assert fit.r2_gain[0] == pytest.approx(0, abs=1e-12)
    assert fit.r2_gain_low[1] > 0
    for layer, inputs in enumerate((layers[0], np.hstack(layers))):
        expected = reference.ridge(inputs[fold >= 0], DATA.acoustics.values[fold >= 0], 1).predict(
            inputs[fold == -1]
        )
        np.testing.assert_allclose(fit.predicted_acoustics[layer], expected, atol=1e-4)


def test_controls_tell_structure_from_memorised_types():
    words = np.unique(DATA.word.values, return_inverse=True)[1]
    dataset = DATA.assign_coords(kind=("row", (words % 4).astype(str)))
    by_word, by_kind = np.eye(40)[words], np.eye(40)[words % 4]
    dataset = dataset.drop_vars("activations").assign(
        activations=(("layer", "row", "unit"), [by_word, by_kind])
    )
    fit = probes.decode(dataset, ["kind", "shuffled:kind"], control="word")
    kind = fit.sel(target="kind")
    np.testing.assert_allclose(kind.accuracy, 1)
    assert kind.accuracy_selectivity[0] == 0  # a layer that only knows the word does as well on nonsense
    assert kind.accuracy_selectivity_low[1] > 0.25
    assert (fit.accuracy.sel(target="shuffled:kind") < 0.4).all()


def test_scikit_learn_estimators_stand_in():
    for target, estimator, metric in (
        ("phone", RidgeClassifier(10), "accuracy"),
        ("acoustics", Ridge(10), "r2"),
    ):
        ours, theirs = probes.decode(DATA, target, alphas=[10]), probes.decode(DATA, target, method=estimator)
        xr.testing.assert_allclose(theirs[f"{metric}_low"], ours[f"{metric}_low"], atol=1e-5)
    fit = probes.decode(DATA, "phone", method={"KNeighborsClassifier": {"n_neighbors": 3}})
    fold, labels = fit.fold.values, DATA.phone.values
    inputs = layer_inputs(DATA, fold)
    expected = (
        KNeighborsClassifier(3)
        .fit(inputs[fold >= 0], labels[fold >= 0])
        .score(inputs[fold == -1], labels[fold == -1])
    )
    assert fit.accuracy[0, 0] == pytest.approx(expected)
    first, second = (probes.decode(DATA, "acoustics", method="ExtraTreeRegressor").r2 for _ in range(2))
    xr.testing.assert_equal(first, second)


def test_a_saved_probe_applies_to_new_activations(tmp_path):
    fit = probes.decode(DATA, ["phone", "acoustics"], weights=True, alphas=[1])
    probes.save(fit, tmp_path / "probe.zarr")
    new, fold = simulate(seed=1)[["activations"]].reset_coords(drop=True), fit.fold.values
    predicted = probes.predict(probes.load(tmp_path / "probe.zarr"), new)
    known = DATA.activations.values[1, fold >= 0].astype(float)
    scaler = StandardScaler().fit(known)
    for name, model in (("phone", RidgeClassifier(1)), ("acoustics", Ridge(1))):
        expected = model.fit(scaler.transform(known), DATA[name].values[fold >= 0]).predict(
            scaler.transform(new.activations.values[1].astype(float))
        )
        assert predicted[name][1].values == pytest.approx(expected, abs=1e-4)
    xr.testing.assert_equal(probes.predict(fit.sel(layer=1), new).phone, predicted.phone.sel(layer=1))
    with pytest.raises(InputError, match="other columns"):
        probes.predict(fit, new.isel(unit=slice(4)))


def with_nan(row):
    dataset = DATA.copy(deep=True)
    dataset.activations[0, row, 0] = np.nan
    return dataset


@pytest.mark.parametrize("method", ["ridge", "logistic"])
@pytest.mark.parametrize("side", [0, -1])
def test_non_finite_activations_are_named(method, side):
    row = np.flatnonzero(probes.decode(DATA, "phone").fold == side)[0]
    with pytest.raises(InputError, match="layer:0 holds NaN"):
        probes.decode(with_nan(row), "phone", method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "phoen"}, "Did you mean 'phone'"),
        ({"targets": "language"}, "language has only one class"),
        ({"targets": "utterance"}, "keeps each utterance on one side"),
        (
            {"targets": "speaker", "split": probes.Split(group="speaker", test=0.5, folds=2)},
            "keeps each speaker on one side",
        ),
        ({"targets": "acoustics", "method": "logistic"}, "needs labels"),
        ({"targets": "phone", "method": Ridge()}, "needs a classifier"),
        ({"targets": "phone", "method": "os.system"}, "Unknown method"),
        ({"targets": "phone", "by": "acoustics"}, "one value for each row"),
        ({"targets": "phone", "given": "layer:7"}, "Unknown layer"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        probes.decode(DATA.assign_coords(language=("row", ["en"] * 600)), **options)


def test_a_reference_group_against_the_rest_equals_scikit_learn():
    dataset = simulate(utterances=200)
    fit = probes.decode(dataset, "phone", by="speaker", reference="s1", predictions=True)
    test = dataset.isel(row=fit.fold.values == -1)
    sides = [test.speaker.values == "s1", test.speaker.values != "s1"]
    first, rest = (
        np.mean(
            [f1_score(test.phone[rows], each[rows], average="macro") for each in fit.predicted_phone.values]
        )
        for rows in sides
    )
    assert (fit.reference_score.item(), fit.difference.item()) == pytest.approx((first, first - rest))
    assert fit.difference_low < fit.difference < fit.difference_high
    assert probes.plot(fit, kind="contrast") and probes.plot(fit, kind="levels")


def test_a_sets_constant_members_are_left_out_with_a_notice():
    dataset = simulate()
    marked = {"feature_set": "pair"}
    dataset = dataset.assign(tone=("row", ["0"] * 600, marked), place=("row", dataset.phone.values, marked))
    with pytest.warns(UserWarning, match="one class.*tone"):
        assert list(probes.decode(dataset, "pair").target) == ["place"]
    with pytest.raises(InputError, match="only one class"):
        probes.decode(dataset, ["tone", "place"])


def test_the_three_forms_of_posteriors():
    dataset = simulate()
    likeliest = dataset.lexicon.values.argmax(1)
    plain = dataset.assign(label=("row", likeliest.astype(str)), number=("row", likeliest.astype(np.float32)))
    for form, same in (("onehot:lexicon", "label"), ("id:lexicon", "number")):
        np.testing.assert_allclose(probes.encode(dataset, [form]).uv, probes.encode(plain, [same]).uv)


def test_a_contrast_with_two_reference_groups_covers_no_difference():
    from actstore.labels import Labels
    from probes.sample import Sample
    from probes.scores import Scorer, contrast

    random, cell, misses = np.random.default_rng(0), np.arange(21).repeat(40).astype(np.int16), 0
    sample, side = Sample(cell, folds=1), Labels.of("side", np.where(cell > 18, "few", "many"))
    for _ in range(200):
        truth = Labels.of("target", random.integers(2, size=len(cell)))
        guesses = (truth.codes ^ (random.random(len(cell)) < random.uniform(0.1, 0.4, 21)[cell]))[40:]
        found = contrast([Scorer(truth, None, sample, [guesses])], side, "few", sample, 1)
        misses += not found.difference_low.item() < 0 < found.difference_high.item()
    assert misses <= 14
