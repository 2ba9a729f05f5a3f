"""Data whose true shares are known, and whose rows are correlated within a group."""

import numpy as np
import pytest
import xarray as xr

import probes

UNITS, CLASSES = 6, 30
SHARES = {"numbers": 0.1, "label": 0.1, "strong": 0.3}


class World:
    def __init__(self):
        random = np.random.default_rng(0)
        self.maps = {name: random.normal(size=(CLASSES if name == "label" else 4, UNITS)) for name in SHARES}
        self.maps["label"] -= self.maps["label"].mean(0)
        for name, weights in self.maps.items():
            variance = (weights**2).sum() / (CLASSES if name == "label" else 1)
            weights *= np.sqrt(SHARES[name] * UNITS / variance)

    def draw(self, seed, groups, rows_each=12):
        random = np.random.default_rng(seed)
        group = np.arange(groups).repeat(rows_each)

        def correlated(width):  # half of the variance is the group's
            return (
                random.normal(size=(groups, width))[group] + random.normal(size=(len(group), width))
            ) / 2**0.5

        numbers, strong, label = correlated(4), correlated(4), random.integers(CLASSES, size=len(group))
        activations = (
            numbers @ self.maps["numbers"] + strong @ self.maps["strong"] + self.maps["label"][label]
        )
        activations += correlated(UNITS) * np.sqrt(1 - sum(SHARES.values()))
        return xr.Dataset(
            {
                "activations": (("layer", "row", "unit"), activations[None]),
                "numbers": (("row", "a"), numbers),
                "strong": (("row", "b"), strong),
            },
            {"utterance": ("row", group.astype(str)), "label": ("row", np.char.zfill(label.astype(str), 2))},
        )


WORLD = World()


def test_shares_recover_the_truth_and_labels_count_as_much_as_numbers():
    fit = probes.encode(WORLD.draw(1, groups=4000), list(SHARES), shares=True).isel(layer=0)
    np.testing.assert_allclose(fit.shapley, list(SHARES.values()), atol=0.015)
    assert fit.shapley.sum() == pytest.approx(1 - float(fit.uv[0]))
    assert fit.gap.sel(removed="label") == pytest.approx(float(fit.gap.sel(removed="numbers")), abs=0.015)


def test_labels_are_not_shrunk_more_than_numbers_under_a_strong_penalty():
    dataset = WORLD.draw(2, groups=4000)
    scaled, raw = (
        probes.encode(dataset, list(SHARES), alphas=[3e4], scale=scale).gap[0] for scale in (True, False)
    )
    assert scaled.sel(removed="label") / scaled.sel(removed="numbers") == pytest.approx(1, abs=0.15)
    assert raw.sel(removed="label") / raw.sel(removed="numbers") < 0.2


@pytest.mark.parametrize("groups", [30, 400], ids=["6 test groups", "80 test groups"])
def test_intervals_cover_the_gap_on_a_very_large_fresh_sample(groups, monkeypatch):
    monkeypatch.setenv("ACTSTORE_CACHE_GB", "0")
    fresh = WORLD.draw(0, groups=40_000)
    one_hot = np.eye(CLASSES)[fresh.label.values.astype(int)]
    columns = np.hstack(
        [fresh.numbers, fresh.strong, one_hot, np.ones((len(one_hot), 1)), fresh.activations[0]]
    )
    moments, total = columns.T @ columns / len(columns), fresh.activations[0].var("row").sum().item()
    covered = []
    for seed in range(1, 301):
        fit = probes.encode(WORLD.draw(seed, groups), list(SHARES), weights=True).isel(layer=0)
        to_residual = np.concatenate(
            [fit.weights, fit.intercept.values[:, None], np.tile(-np.eye(UNITS), (4, 1, 1))], axis=1
        )
        uv = np.einsum("rpu,pq,rqu->r", to_residual, moments, to_residual) / total
        covered.append(((fit.gap_low.values <= uv - uv[0]) & (uv - uv[0] <= fit.gap_high.values))[1:])
    coverage = np.mean(covered, axis=0)
    print("coverage", coverage)
    assert ((coverage >= 0.9) & (coverage <= 0.99)).all()
