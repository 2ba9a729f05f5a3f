import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

import actstore
from actstore import InputError, StoreError
from actstore.store.array import BlockArray
from actstore.store.folder import Folder
from actstore.store.group import Group
from actstore.store.lazy import stored_rows
from actstore.store.store import writing
from tests.samples import simulate

SOURCE = simulate(utterances=70, layers=3)


@pytest.fixture
def path(tmp_path):
    actstore.write(tmp_path / "a.zarr", SOURCE, name="mine")
    return tmp_path / "a.zarr"


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    return actstore.write(tmp_path_factory.mktemp("store") / "a.zarr", SOURCE, name="mine")["mine"]


def test_a_written_dataset_reads_back(lazy):
    xr.testing.assert_equal(lazy, SOURCE)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(lazy)), SOURCE)


def test_a_store_can_be_a_url():
    xr.testing.assert_equal(actstore.write("memory://stores/a.zarr", SOURCE, name="mine")["mine"], SOURCE)
    assert actstore.open("memory://stores/a.zarr").verify() == []


def indexers(size):
    position = st.integers(-size, size - 1)
    return st.one_of(position, st.slices(size), st.lists(position, min_size=1, max_size=8))


@given(layer=indexers(3), row=indexers(700), unit=indexers(8))
def test_any_selection_equals_the_same_in_memory(lazy, layer, row, unit):
    chosen = {"layer": layer, "row": row, "unit": unit}
    xr.testing.assert_equal(lazy.isel(chosen), SOURCE.isel(chosen))


@given(
    layer=st.integers(-3, 2),
    rows=st.lists(st.integers(-700, 699), min_size=2, max_size=40),
    step=st.sampled_from([1, -1, 2]),
)
def test_a_selection_of_a_selection_is_traced_to_its_chunks(lazy, layer, rows, step):
    def select(dataset):
        return (
            dataset.activations.isel(row=rows)
            .isel(layer=layer, row=slice(None, None, step), unit=[5, 1])
            .variable
        )

    out = np.empty(select(SOURCE).shape, np.float32)
    stored_rows(select(lazy)).read_into(out, np.arange(len(out)))
    np.testing.assert_array_equal(out, select(SOURCE))


def test_a_selection_reads_only_its_chunks(lazy, monkeypatch):
    read, original = [], BlockArray.read_chunk
    monkeypatch.setattr(BlockArray, "read_chunk", lambda *args: read.append(args[1:3]) or original(*args))
    lazy.activations.variable[1, [3, 600, 4]].load()
    assert read == [(1, 0), (1, 2)]


def test_changed_data_is_not_traced_to_the_store(path):
    activations = actstore.open(path)["mine"].activations
    assert stored_rows((activations * 1)[0].variable) is None
    activations[0, 0, 0] = 5
    assert stored_rows(activations[0].variable) is None
    assert actstore.open(path)["mine"].activations[0, 0, 0] == SOURCE.activations[0, 0, 0]


def test_labels_go_into_scikit_learn_as_they_are(lazy):
    assert lazy.speaker.dtype == object
    inputs = lazy.activations.sel(layer=0)
    assert set(LogisticRegression(max_iter=500).fit(inputs, lazy.speaker).classes_) == {
        "s0",
        "s1",
        "s2",
        "s3",
    }
    assert len(list(GroupKFold(3).split(inputs, lazy.phone, lazy.utterance))) == 3


def test_ids_become_strings_and_text_stays_as_typed(tmp_path):
    source = SOURCE.isel(row=range(4)).assign_coords(speaker=("row", [7, 8, 9, 7]))
    source = source.assign_coords(word=("row", np.array(["nan", "007", "NA", None], dtype=object)))
    opened = actstore.write(tmp_path / "a.zarr", source, name="mine")["mine"]
    assert list(opened.speaker.values) == ["7", "8", "9", "7"]
    assert list(opened.word.values) == ["nan", "007", "NA", ""]


@pytest.mark.filterwarnings("error")
def test_xarray_reads_a_store_without_actstore(store_path):
    tree = xr.open_datatree(store_path, engine="zarr", consolidated=False)
    for name, ours in actstore.open(store_path).items():
        plain = tree[name].to_dataset()
        assert set(plain.coords) == set(ours.coords)
        for variable in ours.variables:
            np.testing.assert_array_equal(plain[variable].values.astype(ours[variable].dtype), ours[variable])


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "deleted": Path.unlink,
    "flipped": flip_a_byte,
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "grown": lambda file: file.write_bytes(file.read_bytes() + b"\0"),
    "swapped": lambda file: shutil.copy(file.parents[1] / "0/0", file),  # its own CRC is right
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_chunk_raises_and_verify_names_it(path, damage):
    DAMAGE[damage](path / "mine/activations/c/1/2/0")
    store = actstore.open(path)
    with pytest.raises(StoreError, match="activations/c/1/2/0"):
        store["mine"].activations.load()
    (fault,) = store.verify()
    assert "activations/c/1/2/0" in fault
    np.testing.assert_array_equal(store["mine"].activations[0], SOURCE.activations[0])


def test_a_plain_reader_sees_a_hole_as_nan(path):
    (path / "mine/activations/c/1/0/0").unlink()
    plain = xr.open_zarr(path, group="mine", consolidated=False, chunks=None)
    assert plain.activations[1, :256].isnull().all()


@pytest.mark.parametrize(
    "file", ["speaker/c/0", "acoustics/c/1/0", "activations/record.json", "phone/zarr.json"]
)
@pytest.mark.parametrize("damage", ["deleted", "flipped"])
def test_labels_features_and_records_are_checked_too(path, file, damage):
    if file.endswith("zarr.json") and damage == "flipped":
        (path / "mine" / file).write_text("{")
    else:
        DAMAGE[damage](path / "mine" / file)
    with pytest.raises(StoreError):
        actstore.open(path)["mine"].load()
    assert file.split("/")[0] in actstore.open(path).verify()[0]


def test_overwriting_is_asked_for_and_may_read_the_old_dataset(path):
    old = actstore.open(path)["mine"]
    with pytest.raises(InputError, match="overwrite=True"):
        actstore.write(path, old, name="mine")
    new = actstore.write(path, old.isel(row=slice(300, None)), name="mine", overwrite=True)["mine"]
    xr.testing.assert_equal(new, SOURCE.isel(row=slice(300, None)))
    with pytest.raises(StoreError, match="replaced"):
        old.activations.load()


def test_a_failed_write_loses_nothing(path):
    with pytest.raises(InputError, match="a/b"):
        actstore.write(path, SOURCE.rename(lexicon="a/b"), name="mine", overwrite=True)
    xr.testing.assert_equal(actstore.open(path)["mine"], SOURCE)
    assert sorted(each.name for each in path.iterdir()) == ["mine", "zarr.json"]


@pytest.mark.parametrize("name", ["../out", "_corpus", "", "zarr.json", "a/b"])
def test_a_name_cannot_leave_the_store(path, name):
    with pytest.raises(InputError, match="cannot name"):
        actstore.write(path, SOURCE, name=name)


def test_wrong_places_and_names_are_refused(path, tmp_path):
    with pytest.raises(KeyError, match="Did you mean 'mine'"):
        actstore.open(path)["mien"]
    with pytest.raises(InputError, match="no store at"):
        actstore.open(tmp_path / "absent")
    with pytest.raises(InputError, match="is not a store"):
        actstore.write(tmp_path, SOURCE, name="mine")
    with pytest.raises(InputError, match=r"\(layer, row, unit\)"):
        actstore.write(path, SOURCE.rename(unit="neuron"), name="other")


def test_a_second_writer_is_refused(path):
    with writing(path), pytest.raises(StoreError, match="Another run"):
        actstore.write(path, SOURCE, name="other")


def test_a_newer_format_is_refused(path):
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["actstore_format"] += 1
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(StoreError, match="Upgrade actstore"):
        actstore.open(path)


def test_the_format_page_names_every_key_and_label(store_path):
    documented = set(re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/format.md").read_text()))
    manifest = json.loads((store_path / "speech/zarr.json").read_text())["attributes"]["actstore"]
    record = json.loads((store_path / "speech/activations/record.json").read_text())
    labels = [name for name in manifest["coordinates"] if not name.endswith("_column")]
    assert {*manifest, *manifest["recipe"], *manifest["notes"], *labels, *record} <= documented


@given(st.lists(st.text(max_size=3), min_size=1, unique=True), st.text(max_size=3), st.integers(1, 5))
def test_a_sorted_column_is_searched_as_a_list_is(tmp_path_factory, values, absent, block_rows):
    group, values = Group(Folder.at(tmp_path_factory.mktemp("group"))), sorted(values)
    group.put("id", ("row",), np.array(values, dtype=object), block_rows=block_rows)
    column = group.column("id")
    for value in [absent, *reversed(values)]:
        assert column.place_of(value) == sum(each < value for each in values)


def test_a_store_of_format_1_opens_whole(tmp_path):
    """The archive is never remade: it stands for what users have stored."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    store = actstore.open(tmp_path / "run.zarr")
    assert store.verify() == []
    dataset = store["text"].load()
    assert dict(dataset.activations.sizes) == {"layer": 2, "row": 12, "unit": 24}
    assert (list(dataset.layer), dataset.word[0], dataset.phonetics[0], dataset.pos[0]) == (
        [0, 3],
        "shop",
        "AA",
        "NOUN",
    )
    assert dataset.activations[1, 5, 7] == pytest.approx(0.3894701, abs=1e-6)
    assert dataset.acoustics.shape == (12, 25)
    assert list(store.info()["datasets"]["text"]["skipped"]) == ["x-1-1"]
    assert list(store) == ["selection", "speech", "text"]
    for name, stored in store.items():
        plain = xr.open_zarr(tmp_path / "run.zarr" / name, consolidated=False, chunks=None).sel(
            layer=stored.layer
        )
        assert set(plain.variables) == set(stored.variables)
        for key, variable in stored.variables.items():
            np.testing.assert_array_equal(variable.values, plain[key].values.astype(variable.dtype))
    assert "[" in actstore.top_rows(store["selection"], 0).context.iloc[0]
