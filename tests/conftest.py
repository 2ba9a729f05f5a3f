import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import actstore
from tests import samples

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ["RAY_worker_niceness"] = "0"  # or other tests would starve Ray's workers  # noqa: SIM112

FEATURES = ["acoustics", "phonetics", "speaker", "syntax", "lexicon"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("PyTorch sees no GPU")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ACTSTORE_CACHE", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ACTSTORE_TEST_DATA") or "unset")
    if not (folder / "LibriSpeech").is_dir():
        pytest.skip("ACTSTORE_TEST_DATA does not name a folder that holds LibriSpeech")
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return samples.copy_corpus(tmp_path_factory.mktemp("corpus"), per_speaker=4)


@pytest.fixture
def small_corpus(tmp_path):
    """Four utterances that a test may change."""
    return samples.copy_corpus(tmp_path / "corpus", per_speaker=1)


@pytest.fixture(scope="session")
def speech_model(tmp_path_factory):
    return samples.save_wav2vec2(tmp_path_factory.mktemp("models") / "speech")


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return samples.save_bert(tmp_path_factory.mktemp("models") / "text")


@pytest.fixture(scope="session")
def store_path(tmp_path_factory, corpus, speech_model, text_model):
    """Every row of both small models, with all five feature sets. Tests must not change it."""
    path = tmp_path_factory.mktemp("stores") / "run.zarr"
    actstore.extract(corpus, path, [speech_model, text_model], per_utterance="all")
    actstore.add_features(path, FEATURES)
    return path


@pytest.fixture
def store_copy(store_path, tmp_path):
    return Path(shutil.copytree(store_path, tmp_path / "run.zarr"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel runs, a class or file stays in one process, with the fixtures that it has made."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.parent.nodeid.replace("::", "-")))
