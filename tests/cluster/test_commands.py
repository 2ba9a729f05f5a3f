import json

import pytest
import xarray as xr

import actstore
import probes
from cluster.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(each) for each in arguments]) == status
        output = capsys.readouterr()
        return output.out + output.err

    return run


def test_extract_features_info_and_verify(run, small_corpus, speech_model, tmp_path):
    extract = ["extract", small_corpus, "a.zarr", "--model", speech_model, "--name", "mine", "--no-ray"]
    extract += ["--per-utterance", 7, "--layers", "0,2", "--seed", 3]
    assert "mine: about 28 rows × 2 layers × 32 units, 7.17kB" in run(*extract, "--dry-run")
    assert not (tmp_path / "a.zarr").exists()
    assert "100%" in run(*extract)
    run("features", "a.zarr", "phonetics", "speaker", "--no-ray")
    assert "28 rows of 32 units" in run("info", "a.zarr")
    info = json.loads(run("info", "a.zarr", "--json"))["datasets"]["mine"]
    assert (info["layers"], list(info["features"]), info["provenance"]["seed"]) == (
        [0, 2],
        ["phonetics", "speaker"],
        3,
    )
    (tmp_path / "a.zarr/mine/activations/c/2/0/0").unlink()
    assert "activations/c/2/0/0 is missing" in run("verify", "a.zarr", status=1)
    run(*extract)
    assert "Every chunk matches" in run("verify", "a.zarr")


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("encode", {"features": ["acoustics", "phonetics", "speaker", "syntax", "lexicon"]}),
        (
            "encode acoustics speaker --ablate speaker acoustics+speaker --shares --group none --no-scale",
            {
                "features": ["acoustics", "speaker"],
                "ablate": ["speaker", ["acoustics", "speaker"]],
                "shares": True,
                "split": probes.Split(group=None),
                "scale": False,
            },
        ),
        (
            "decode phone --method logistic --C 0.1 --by speaker "
            "--train-on speaker=awb,rms --test-on speaker=slt",
            {
                "targets": "phone",
                "method": "logistic",
                "C": 0.1,
                "by": "speaker",
                "split": probes.Split(train_on={"speaker": ["awb", "rms"]}, test_on={"speaker": "slt"}),
            },
        ),
        (
            "decode speaker --inputs acoustics acoustics+phone",
            {"targets": "speaker", "inputs": ["acoustics", ["acoustics", "phone"]]},
        ),
        ("retrieve lexicon --test 0.4", {"targets": "lexicon", "split": probes.Split(test=0.4)}),
        ("similarity --method cca", {"method": "cca"}),
    ],
)
def test_probe_commands_equal_the_python_calls(run, store_path, tmp_path, arguments, options):
    probe, *rest = arguments.split()
    shown = run(probe, store_path, "speech", *rest, "--out", "r.zarr", "--out", "r.csv", "--out", "r.png")
    expected = getattr(probes, probe)(actstore.open(store_path)["speech"], **options)
    xr.testing.assert_allclose(probes.load("r.zarr"), expected)
    assert f"{next(iter(expected.values()))[1, 0].item():.4f}" in shown
    assert (tmp_path / "r.png").stat().st_size


def test_saved_results_are_compared_applied_and_reported(run, store_path, tmp_path):
    run("decode", store_path, "speech", "speaker", "--weights", "--out", "saved/a.zarr")
    run("decode", store_path, "speech", "speaker", "--alphas", "1e5", "--out", "saved/b.zarr")
    run("compare", "saved/a.zarr", "saved/b.zarr", "--out", "saved/c.zarr")
    first, second, difference = (probes.load(f"saved/{name}.zarr") for name in "abc")
    xr.testing.assert_allclose(difference.accuracy, first.accuracy - second.accuracy)
    run("predict", "saved/a.zarr", store_path, "speech", "--out", "saved/p.zarr")
    right = probes.load("saved/p.zarr").speaker.values == actstore.open(store_path)["speech"].speaker.values
    assert right[:, first.fold.values == -1].mean(1) == pytest.approx(first.accuracy.values[:, 0])
    run("report", "saved")
    assert "Comparison" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encode STORE speach", "Did you mean 'speech'"),
        ("encode STORE speech --out r.xlsx", "Unknown file ending"),
        ("decode STORE speech phone --layers 40", "Unknown layer '40'"),
        ("info nowhere.zarr", "There is no store at"),
        ("features STORE sintax", "Did you mean 'syntax'"),
        ("run absent.yaml", "Cannot read the study file absent.yaml"),
        ("report .", "no saved result"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(run, store_path, arguments, message):
    assert message in run(*(store_path if word == "STORE" else word for word in arguments.split()), status=1)


def test_query_import_and_where(run, store_path, tmp_path):
    speech = actstore.open(store_path)["speech"]
    rows = speech.isel(row=((speech.speaker != "rms") & (speech.time >= 0.5) & (speech.time <= 1.5)).values)
    where = ["--where", "speaker!=rms", "--where", "time=0.5..1.5"]
    run(
        "query",
        store_path,
        "speech",
        "--layer",
        2,
        *where,
        "--out",
        "rows.npy",
        "--out",
        "labels.parquet",
        "--no-activations",
    )
    run("import", "b.zarr", "rows.npy", "--labels", "labels.parquet")
    imported = actstore.open("b.zarr")["rows"]
    assert (imported.activations.values == rows.activations.values[2]).all()
    assert list(imported.phone.values) == list(rows.phone.values)
    run("decode", store_path, "speech", "phone", *where, "--out", "r.zarr")
    xr.testing.assert_allclose(probes.load("r.zarr"), probes.decode(rows, "phone"))
    assert f"[{speech.word.values[0]}]" in run("query", store_path, "speech")
    assert "4 rows × 3 layers" in run("query", store_path, "speech", "--mean-by", "speaker")
    assert "cosine" in run("query", store_path, "speech", "--layer", 1, "--nearest", 5, "--out", "near.csv")
    assert "activation" in run("query", store_path, "speech", "--layer", 1, "--top-unit", 5)


def test_a_dataset_and_a_feature_are_removed(run, store_copy):
    run("remove", store_copy, "speech")
    run("remove", store_copy, "text", "--feature", "syntax")
    store = actstore.open(store_copy)
    assert (list(store), "pos" in store["text"], store.verify()) == (["text"], False, [])
