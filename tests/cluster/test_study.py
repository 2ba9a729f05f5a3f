from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import actstore
import cluster
import probes
from actstore import InputError
from cluster.study import read_study
from tests.samples import stamps_of

ROOT = Path(__file__).parents[2]


def test_a_study_runs_to_a_report_and_a_rerun_recomputes_nothing(write_study, tmp_path, monkeypatch):
    report = cluster.run_study(write_study())
    output = tmp_path / "study-output"
    assert report == output / "report.html"
    expected = probes.encode(
        actstore.open(output / "store.zarr")["speech"],
        ["acoustics", "phonetics", "speaker"],
        ablate=["speaker", ["acoustics", "speaker"]],
    )
    xr.testing.assert_allclose(probes.load(output / "results/encode/speech.zarr"), expected)
    assert pd.read_csv(output / "results/encode/speech.csv").uv.values == pytest.approx(
        expected.uv.values.ravel()
    )
    assert (output / "figures/1-encode-uv.pdf").exists()

    before = stamps_of(output / "store.zarr") | stamps_of(output / "results/encode/speech.zarr")
    with monkeypatch.context() as patch:
        for name in (
            "probes.encode",
            "probes.decode",
            "actstore.recording.record",
            "cluster.connection._session",
        ):
            patch.setattr(name, None)
        with cluster.connect(lazy=True) as ray:
            cluster.run_study(write_study(), executor=ray)
    assert before == stamps_of(output / "store.zarr") | stamps_of(output / "results/encode/speech.zarr")

    cluster.run_study(write_study(split={"seed": 1}))
    assert not probes.load(output / "results/encode/speech.zarr").fold.equals(expected.fold)
    cluster.run_study(write_study(split={"seed": 1}, per_utterance=20), overwrite=True)
    assert probes.load(output / "results/encode/speech.zarr").sizes["row"] == 16 * 20


def test_every_probe_runs_from_a_study_of_an_existing_store(write_study, store_copy, tmp_path):
    store = actstore.open(store_copy)
    actstore.write(
        store_copy, store["speech"].assign(activations=store["speech"].activations.round()), name="coarse"
    )
    both = ["speech", "coarse"]
    study = write_study(
        corpus=None,
        models=None,
        features=None,
        per_utterance=None,
        store="run.zarr",
        split={"folds": 3},
        encode=[
            {
                "datasets": both,
                "features": {"sound": ["acoustics", "phone"], "null": "shuffled:acoustics"},
                "shares": True,
            },
            {
                "datasets": "speech",
                "features": ["acoustics", "speaker"],
                "method": "banded",
                "layers": [0, 2],
                "seeds": [0, 1],
            },
        ],
        decode=[
            {
                "datasets": both,
                "targets": "pos",
                "method": "logistic",
                "control": "word",
                "given": "layer:0",
                "layers": 2,
            },
            {
                "datasets": "text",
                "targets": "syntax",
                "inputs": "lexicon",
                "title": "Table 4",
                "split": {"group": None},
            },
            {
                "datasets": "speech",
                "targets": "speaker",
                "method": {"KNeighborsClassifier": {"n_neighbors": 3}},
            },
        ],
        retrieve={"targets": "text"},
        similarity={"datasets": "speech", "other": "coarse", "method": "cca"},
        compare=[both],
    )
    page = cluster.run_study(study).read_text()
    results = tmp_path / "study-output/results"
    assert "Table 4" in page
    assert list(probes.load(results / "encode-2/speech.zarr").layer) == [0, 2]
    assert (
        '"group": null, "stratify": "speaker", "test": 0.2, "folds": 3'
        in probes.load(results / "decode-2/text.zarr").attrs["split"]
    )
    ranked = [probes.load(results / f"retrieve/{name}.zarr").mrr for name in (*both, "speech minus coarse")]
    xr.testing.assert_allclose(ranked[0] - ranked[1], ranked[2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modles": []}, "Unknown key 'modles'. Did you mean 'models'"),
        ({"encode": {"ablations": []}}, "encode.0: Unknown key 'ablations'"),
        ({"per_utterance": "many"}, "per_utterance.*'many'"),
        ({"corpus": "LibriSpeach"}, "no corpus at .*LibriSpeach"),
        ({"models": ["./wav2vec"]}, "Cannot find the model .*wav2vec"),
        ({"models": None}, "must give `corpus` and `models`"),
        ({"models": None, "corpus": None, "store": "a.zarr"}, "per_utterance would have no effect"),
        ({"layers": [9]}, "cannot store"),
        ({"features": ["acustics"]}, "Did you mean 'acoustics'"),
        ({"features": [{"syntax": {"pipline": "x"}}]}, "Did you mean 'pipeline'"),
        ({"encode": {"features": ["syntax"]}}, "`encode`: Unknown feature 'syntax'"),
        ({"encode": {"ablate": ["speakr+acoustics"]}}, "Did you mean 'speaker'"),
        ({"encode": {"datasets": "speach"}}, "Did you mean 'speech'"),
        ({"encode": {"layers": [3]}}, "Unknown layer '3'"),
        ({"decode": {"targets": "phones"}}, "Did you mean 'phone'"),
        ({"decode": {"targets": "phone", "method": "logistik"}}, "Did you mean 'logistic'"),
        ({"decode": {"targets": "phone", "by": "sex"}}, "Unknown row label 'sex'"),
        ({"split": {"group": "chaptre"}}, "Did you mean 'chapter'"),
        ({"retrieve": {"targets": "txt"}}, "Did you mean 'text'"),
        ({"compare": [["speech", "txt"]]}, "Did you mean 'text'"),
    ],
)
def test_a_mistake_is_named_before_any_work(write_study, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        cluster.run_study(write_study(**changes))
    assert not (tmp_path / "study-output").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("store: a\nstore: b", "duplicate key"),
        ("store: !!python/name:os.system", "not valid YAML"),
        ("", "must hold keys"),
    ],
)
def test_bad_yaml_is_refused(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.yaml")


def test_a_model_overrides_the_studys_sampling(write_study):
    first, second = read_study(
        write_study(models=["a/b", {"id": "a/b", "name": "c", "per_utterance": 3}], seed=4)
    ).requests()
    assert (first.dataset, first.sampling.per_utterance) == ("b", "all")
    assert (second.dataset, second.sampling.per_utterance, second.sampling.seed) == ("c", 3, 4)


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/*.yaml"), ROOT / "cluster/demo/study.yaml"], ids=lambda path: path.name
)
def test_the_bundled_studies_are_valid(path):
    assert read_study(path).questions()
