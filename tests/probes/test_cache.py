import numpy as np
import pytest
import xarray as xr

import actstore
import probes
from actstore.store.array import BlockArray
from probes.sample import draw_sample
from tests.samples import simulate, stamps_of

SETS = ["acoustics", "lexicon", "speaker", "phone"]


@pytest.fixture
def stored(tmp_path):
    return actstore.write(tmp_path / "a.zarr", simulate(), name="a")["a"]


@pytest.fixture
def reads(monkeypatch):
    names, original = [], BlockArray.read_chunk
    monkeypatch.setattr(
        BlockArray,
        "read_chunk",
        lambda self, *rest: names.append(self.folder.url.rpartition("/")[2]) or original(self, *rest),
    )
    return names


def assert_as_uncached(dataset, features=SETS, **options):
    fit = probes.encode(dataset, features, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTSTORE_CACHE_GB", "0")
        fresh = probes.encode(dataset, features, **options)
    xr.testing.assert_allclose(fit, fresh, atol=1e-6)
    return fit


def test_another_question_reads_no_activations(stored, reads, tmp_path):
    before = stamps_of(tmp_path / "a.zarr")
    probes.encode(stored, SETS)
    assert "activations" in reads
    reads.clear()
    reopened = actstore.open(tmp_path / "a.zarr")["a"]
    probes.encode(reopened, SETS, shares=True, scale=False)
    probes.encode(reopened.sel(layer=[1]), ["phone", "lexicon"], method="banded", per_unit=True)
    assert not {"activations", "lexicon", "acoustics"} & set(reads)
    assert stamps_of(tmp_path / "a.zarr") == before  # so a read-only store works
    assert_as_uncached(reopened, ["phone", "lexicon"], weights=True)


def test_another_model_on_the_same_rows_decomposes_nothing(stored, monkeypatch):
    probes.encode(stored, SETS)
    other = stored.assign(activations=simulate(seed=1).activations.variable)
    with monkeypatch.context() as patch:
        patch.delattr(np.linalg, "eigh")
        fit = probes.encode(other, SETS)
    monkeypatch.setenv("ACTSTORE_CACHE_GB", "0")
    xr.testing.assert_allclose(fit, probes.encode(other, SETS), atol=1e-9)


@pytest.mark.parametrize(
    "change", [{"scale": False}, {"alphas": [3, 3000]}, {"ablate": [["phone", "speaker"]]}]
)
def test_other_settings_never_meet_an_old_entry(stored, change):
    probes.encode(stored, SETS)
    assert_as_uncached(stored, **change)


def test_splits_that_number_their_cells_alike_never_share_an_entry():
    """Two folds and three test speakers, then three folds and two."""
    dataset = simulate()
    dataset = dataset.assign_coords(speaker=("row", np.arange(600) // 120))
    splits = [probes.Split(group="speaker", test=0.6, folds=2, seed=seed) for seed in range(30)]
    splits += [probes.Split(group="speaker", test=0.4, folds=3, seed=seed) for seed in range(30)]
    cells = [(each, draw_sample(dataset, each, []).cell) for each in splits]
    first, second = next(
        (one, other) for one, a in cells[:30] for other, b in cells[30:] if np.array_equal(a, b)
    )
    for split in (first, second):
        assert_as_uncached(dataset, ["acoustics", "lexicon"], split=split)


def test_changed_data_never_meets_an_old_entry(stored, tmp_path):
    centred = stored.activations.groupby("speaker") - stored.activations.groupby("speaker").mean()
    edited = stored.copy(deep=True).load()
    fits = [assert_as_uncached(each) for each in (stored, stored.assign(activations=centred))]
    assert_as_uncached(edited)
    edited.activations[0, 10:99] = 0
    others = [
        edited,
        stored.isel(row=slice(300)),
        stored.isel(row=slice(300, None)),
        stored.isel(unit=[0, 1]),
        stored.isel(unit=[2, 3]),
        stored.isel(lexicon_column=[0, 1]),
        stored.assign(lexicon=stored.lexicon.roll(row=1)),
        stored.assign_coords(phone=stored.phone.variable.roll(row=1)),
        actstore.write(tmp_path / "a.zarr", simulate(seed=1), name="b")["b"],
    ]
    fits += [assert_as_uncached(each) for each in others]
    fits += [
        assert_as_uncached(stored, split=each) for each in (probes.Split(seed=1), probes.Split(group=None))
    ]
    fits.append(
        assert_as_uncached(
            actstore.write(tmp_path / "a.zarr", simulate(seed=2), name="a", overwrite=True)["a"]
        )
    )
    assert len({round(float(fit.uv[0, 0]), 6) for fit in fits}) == len(fits)


def test_damaged_entries_are_recomputed(stored, cache_folder):
    probes.encode(stored, SETS)
    for number, file in enumerate(sorted(cache_folder.iterdir())):
        data = file.read_bytes()
        file.write_bytes(data[:-20] if number % 2 else bytes(len(data) - 16) + data[-16:])
    assert_as_uncached(stored)


def test_the_cache_keeps_to_its_limit(stored, cache_folder, monkeypatch):
    monkeypatch.setenv("ACTSTORE_CACHE_GB", "0.0001")
    for seed in range(4):
        assert_as_uncached(stored, split=probes.Split(seed=seed))
    assert 50_000 < sum(file.stat().st_size for file in cache_folder.iterdir()) <= 100_000


def test_a_cache_that_cannot_be_written_only_costs_speed(stored, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ACTSTORE_CACHE", str(tmp_path / "file/cache"))
    assert np.isfinite(assert_as_uncached(stored).uv).all()
