import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.distance import cdist

import actstore
import probes
from actstore import InputError
from actstore.query.tabular import from_table
from actstore.store.array import BlockArray
from tests.samples import corpus_files, files_of, simulate

SOURCE = simulate(utterances=90).assign_coords(
    row=np.arange(900),
    unit=np.arange(8),
    time=("row", np.float32(np.arange(900) % 10 / 10)),
    age=("row", (np.arange(900) // 50).astype(str).astype(object)),
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return actstore.write(tmp_path_factory.mktemp("queries") / "a.zarr", SOURCE, name="mine")["mine"]


@pytest.fixture
def speech(store_path):
    return actstore.open(store_path)["speech"]


@given(
    st.sets(st.sampled_from(["s0", "s1", "s2"]), min_size=1),
    st.sampled_from(["p0", "p3"]),
    st.integers(0, 12),
)
def test_a_selection_equals_plain_xarray(stored, speakers, phone, age):
    where = {
        "speaker": speakers,
        "phone": {"not": phone},
        "time": {"min": 0.1, "max": 0.7},
        "age": {"min": age},
    }
    keep = SOURCE.speaker.isin([*speakers]) & (SOURCE.phone != phone) & (SOURCE.age.astype(int) >= age)
    keep &= (SOURCE.row % 10 >= 1) & (SOURCE.row % 10 <= 7)
    xr.testing.assert_equal(actstore.select(stored, where, layers=1), SOURCE.isel(row=keep.values, layer=[1]))


def test_a_selection_reads_only_its_chunks(stored, monkeypatch):
    reads, original = [], BlockArray.read_chunk
    monkeypatch.setattr(
        BlockArray,
        "read_chunk",
        lambda array, *rest: reads.append((array.folder.name, *rest[:2])) or original(array, *rest),
    )
    actstore.select(stored, {"utterance": "u30"}, layers=[1]).activations.load()
    assert [each for each in reads if each[0] == "activations"] == [("activations", 1, 1)]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"speeker": "s0"}, "Did you mean 'speaker'"),
        ({"speaker": {"not": "S0"}}, "Unknown speaker 'S0'"),
        ({"speaker": "s0", "utterance": "u1"}, "No row meets"),
        ({"phone": {"min": 1}}, "must hold numbers"),
        ({"time": {"from": 1}}, "Unknown part"),
        ({"acoustics": 1}, "one value for each row"),
    ],
)
def test_a_wrong_selection_is_named(stored, where, message):
    with pytest.raises(InputError, match=message):
        actstore.select(stored, where)


def test_rows_are_drawn_and_labelled(stored):
    first, second = (actstore.select(stored, per_utterance=3, seed=seed) for seed in (0, 1))
    assert set(pd.Series(first.utterance.values).value_counts()) == {3}
    assert set(first.row.values) != set(second.row.values)
    grouped = actstore.label_rows(
        stored, "group", {"young": {"age": {"max": 2}}, "old": {"age": {"min": 10}}}
    )
    assert list(grouped.group.values[[149, 150, 500]]) == ["young", "", "old"]
    with pytest.raises(InputError, match="both a and b"):
        actstore.label_rows(stored, "group", {"a": {"age": {"max": 2}}, "b": {"age": {"min": 2}}})


def test_means_equal_pandas(stored):
    found = actstore.means(stored, ["speaker", "phone"])
    groups = pd.DataFrame(SOURCE.activations.values[1].astype(float)).groupby(
        [SOURCE.speaker.values, SOURCE.phone.values]
    )
    np.testing.assert_allclose(found.activations[1], groups.mean(), atol=1e-12)
    assert list(zip(found.speaker.values, found.phone.values, found["count"].values, strict=True)) == [
        (*key, size) for key, size in groups.size().items()
    ]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_nearest_rows_equal_scipy(stored, metric):
    values = SOURCE.activations.values[1]
    order = np.argsort(cdist(values[[300]], values, metric)[0])[1:]
    assert list(actstore.nearest(stored, 300, layer=1, metric=metric).index) == list(order[:10])
    among = actstore.nearest(stored, 300, layer=1, metric=metric, where={"speaker": "s1"}, count=3)
    assert list(among.index) == [row for row in order if SOURCE.speaker.values[row] == "s1"][:3]


def test_top_rows_show_their_words_in_context(speech, corpus):
    found = actstore.top_rows(speech, 5, layer=2, count=4, lowest=True)
    np.testing.assert_array_equal(found.activation, np.sort(speech.activations[2, :, 5].values)[:4])
    for row in found.itertuples():
        assert f"[{row.word}]" in row.context
        assert (
            row.context.strip("…").replace("[", "").replace("]", "") in corpus_files(corpus)[row.utterance][1]
        )


def test_every_export_holds_the_selection(speech, tmp_path):
    chosen = actstore.select(speech, {"speaker": "rms"}, layers=[0, 2])
    for ending in ("npy", "parquet", "arrow", "csv", "zarr"):
        actstore.export(chosen, tmp_path / f"a.{ending}")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), chosen.activations)
    xr.testing.assert_identical(from_table(pa.ipc.open_stream(tmp_path / "a.arrow").read_all()), chosen)
    np.testing.assert_array_equal(
        np.stack(pd.read_parquet(tmp_path / "a.parquet").layer_2), chosen.activations[1]
    )
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(table.filter(like="layer_2_").astype(np.float32), chosen.activations[1])
    assert list(table.word) == list(chosen.word.values)
    xr.testing.assert_equal(actstore.open(tmp_path / "a.zarr")["speech"], chosen)


def test_a_shared_store_has_its_own_texts_and_no_others(speech, corpus, tmp_path):
    actstore.export(actstore.select(speech, {"utterance": "rms-synthetic-0001"}), tmp_path / "a.zarr")
    assert "[" in actstore.top_rows(actstore.open(tmp_path / "a.zarr")["speech"], 0, layer=0).context.iloc[0]
    content = b"".join(files_of(tmp_path / "a.zarr").values())
    assert corpus_files(corpus)["awb-synthetic-0002"][1].encode() not in content
    assert str(corpus).encode() not in content


def test_hostile_text_stays_text(tmp_path):
    words = np.array(["=1+1", "<script>", "\x1b[2J", "@x"], dtype=object)
    dataset = SOURCE.isel(row=slice(4)).assign_coords(word=("row", words)).assign_attrs(note="<b>\x1b[2J")
    actstore.export(dataset, tmp_path / "a.csv", activations=False)
    assert list(pd.read_csv(tmp_path / "a.csv").word) == ["'=1+1", "<script>", "\x1b[2J", "'@x"]
    store = actstore.write(tmp_path / "a.zarr", dataset, name="mine")
    assert "&lt;b&gt;" in store._repr_html_()
    assert "4 rows of 8 units" in repr(store)
    assert "\x1b" not in actstore.store.summary.describe(store.info())


def test_dumps_in_any_arrangement_give_the_same_dataset(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    (tmp_path / "labels.csv").write_text(
        "Labels\nUtt_ID;Word;Time\n" + "".join(f"0{n};NA;0,{n}\n" for n in range(5))
    )
    np.save(tmp_path / "all.npy", values)
    np.save(tmp_path / "by_row.npy", values.swapaxes(0, 1))
    names = [f"gpt2_layer{number}" for number in (0, 2, 10)]
    save_file(dict(zip(names, torch.tensor(values), strict=True)), tmp_path / "all.safetensors")
    for name, layer in zip(names, values, strict=True):
        np.save(tmp_path / f"{name}.npy", layer)
    for pattern, layers in {
        "all.npy": [0, 1, 2],
        "by_row.npy": [0, 1, 2],
        "*.safetensors": [0, 2, 10],
        "gpt2*": [0, 2, 10],
    }.items():
        dumps = actstore.read_dumps(sorted(tmp_path.glob(pattern)), tmp_path / "labels.csv")
        dataset = actstore.write(tmp_path / "a.zarr", dumps, name="mine", overwrite=True)["mine"]
        np.testing.assert_array_equal(dataset.activations, values)
        assert (list(dataset.layer), dataset.utterance[1], dataset.word[1], dataset.time[1]) == (
            layers,
            "01",
            "NA",
            0.1,
        )
    np.save(tmp_path / "pickled.npy", np.array([{}] * 5))
    np.save(tmp_path / "short.npy", values[0, :4])
    for name, message in {"pickled": "pickles are never opened", "short": "has 5 rows"}.items():
        with pytest.raises(InputError, match=message):
            actstore.read_dumps(tmp_path / f"{name}.npy", tmp_path / "labels.csv")


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_give_every_row_once_in_a_new_order(stored, workers):
    batches = actstore.Batches(
        stored.sel(layer=1), ["phone", "acoustics"], batch_size=100, buffer_bytes=20_000
    )
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=workers)

    def one_pass():
        parts = list(loader)
        return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}

    torch.manual_seed(0)
    first, second = one_pass(), one_pass()
    torch.manual_seed(0)
    assert list(one_pass()["row"]) == list(first["row"]) != list(second["row"])
    assert sorted(first["row"]) == list(range(900))
    np.testing.assert_array_equal(first["activations"], SOURCE.activations[1, first["row"]])
    np.testing.assert_array_equal(first["acoustics"], SOURCE.acoustics[first["row"]])
    assert list(np.array(batches.classes["phone"])[first["phone"]]) == list(SOURCE.phone.values[first["row"]])


def test_a_layer_becomes_a_corpus_of_arrays_with_its_alignment(small_corpus, tmp_path):
    options = {"per_utterance": "all", "keep_silence": True}
    mel = actstore.extract(small_corpus, tmp_path / "a.zarr", "log-mel", **options)["log-mel"]
    actstore.export(mel, arrays := tmp_path / "mel.arrays")
    raw = actstore.Module(torch.nn.Identity(), rate=100, channels=80)
    again = actstore.extract(arrays, tmp_path / "b.zarr", raw, alignments=arrays, name="raw", **options)[
        "raw"
    ]
    for name in ("activations", "utterance", "speaker", "word", "phone"):
        np.testing.assert_array_equal(again[name].values, mel[name].values)
    with pytest.raises(InputError, match="every frame"):
        actstore.export(actstore.select(mel, {"time": {"max": 1}}), tmp_path / "few.arrays")


def test_xarray_reads_a_store_without_actstore(store_path, speech):
    script = """
import json, sys
sys.modules.update(actstore=None, probes=None, cluster=None)
import xarray
rows = xarray.open_datatree(sys.argv[1], engine="zarr", consolidated=False)["speech"].dataset
print(json.dumps([one.values.tolist() for one in (rows.activations[1, 7], rows.activations.word, rows.pos)]))
"""
    output = subprocess.run(
        [sys.executable, "-c", script, store_path], check=True, stdout=subprocess.PIPE
    ).stdout
    assert json.loads(output) == [
        each.values.tolist() for each in (speech.activations[1, 7], speech.word, speech.pos)
    ]


def test_rows_without_a_value_meet_no_negation_and_keep_their_numbers():
    bare = simulate(utterances=1, rows_each=3).assign_coords(
        l1=("row", ["en", "", "de"]), pitch=("row", [1, np.nan, 2])
    )
    for where in ({"l1": {"not": "en"}}, {"pitch": {"not": 1}}):
        assert list(actstore.select(bare, where).row) == [2]
    assert list(actstore.select(bare, layers=[1, 0]).layer) == [1, 0]


def test_exports_keep_negative_numbers_and_drop_notes_on_other_rows(tmp_path):
    rows = (
        SOURCE.isel(row=[0, 1])
        .assign_coords(snr=("row", ["-0.85", "-1+1"]))
        .assign_attrs(lexicon_gaps="zelenkova")
    )
    for ending in ("csv", "parquet", "zarr"):
        actstore.export(rows, tmp_path / f"a.{ending}")
    assert list(pd.read_csv(tmp_path / "a.csv").snr) == ["-0.85", "'-1+1"]
    assert b"zelenkova" not in b"".join(files_of(tmp_path).values())
    for ending in ("npy", "zarr"):
        with pytest.raises(InputError, match="labels alone"):
            actstore.export(rows, tmp_path / f"b.{ending}", activations=False)


def test_imported_rows_are_grouped_by_sentence_and_not_by_a_row_number(tmp_path):
    np.save(tmp_path / "a.npy", SOURCE.activations[0])
    labels = pd.DataFrame(
        {"id": range(900), "sentence": SOURCE.utterance.values, "label": SOURCE.phone.values}
    )
    assert (
        '"group": "sentence"' in probes.decode(actstore.read_dumps(tmp_path / "a.npy", labels), "label").split
    )
