import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import actstore
import cluster
from tests.samples import simulate


@pytest.fixture
def write_study(tmp_path, corpus, speech_model, text_model):
    """A study of both small models. Keyword arguments replace its keys, and None removes one."""

    def write(**changes):
        study = {
            "corpus": str(corpus),
            "models": [speech_model, text_model],
            "per_utterance": "all",
            "features": ["acoustics", "phonetics", "speaker"],
            "encode": {"ablate": ["speaker", "acoustics+speaker"]},
            "decode": {"targets": ["speaker", "phone"]},
        }
        path = tmp_path / "study.yaml"
        path.write_text(
            json.dumps({key: value for key, value in (study | changes).items() if value is not None})
        )
        return path

    return write


class Service:
    """`actstore serve` as a real process, on a free port."""

    token = "a-token-for-the-tests"

    def __init__(self, store, folder):
        self.store, self.results = store, folder / "results"
        command = [
            Path(sys.executable).with_name("actstore"),
            "serve",
            store,
            "--port",
            "0",
            "--results",
            self.results,
        ]
        environment = os.environ | {"ACTSTORE_TOKEN": self.token, "ACTSTORE_CACHE": str(folder / "cache")}
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().split()[-1]

    def client(self):
        return cluster.Client(self.url, self.token)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@pytest.fixture(scope="session")
def service(store_path, tmp_path_factory):
    """It serves both small models, and `odd`, whose labels try to be markup and formulas."""
    folder = tmp_path_factory.mktemp("service")
    store = shutil.copytree(store_path, folder / "run.zarr")
    odd = simulate(utterances=200)
    names = {"s0": "<img src=x onerror=alert(1)>", "s1": "=1+1", "s2": "'); import os #", "s3": "$x^$"}
    odd.speaker.values[:] = [names[each] for each in odd.speaker.values]
    actstore.write(store, odd, name="odd")
    running = Service(store, folder)
    yield running
    assert running.stop() == 0
