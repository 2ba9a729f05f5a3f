import os
import shutil
from pathlib import Path

import pytest
import xarray as xr

import actstore
import cluster
import probes
from tests import network


def test_a_study_on_two_nodes_and_s3_equals_one_in_the_process(write_study, corpus, speech_model, tmp_path):
    if absent := network.lacking("weed"):
        pytest.skip(f"needs {absent}; SeaweedFS has weed")
    real = Path(os.environ.get("ACTSTORE_TEST_DATA", "unset"), "LibriSpeech/train-clean-100")
    if real.is_dir():
        corpus = shutil.copytree(real, tmp_path / "corpus")
        for transcript in corpus.rglob("*.trans.txt"):  # two utterances of each chapter
            lines = transcript.read_text().splitlines(keepends=True)
            transcript.write_text("".join(lines[:2]))
            for line in lines[2:]:
                transcript.with_name(f"{line.split()[0]}.flac").unlink(missing_ok=True)
    study = write_study(corpus=str(corpus), models=[speech_model], per_utterance=100)
    network.run_sealed("tests.cluster.multi_node_scenario", tmp_path, timeout=600)
    local = cluster.run_study(study).parent
    stored, expected = (
        actstore.open(path)["speech"] for path in (tmp_path / "fetched.zarr", local / "store.zarr")
    )
    xr.testing.assert_allclose(stored, expected, atol=1e-5)
    for probe in ("encode", "decode"):
        results = (
            probes.load(each / f"results/{probe}/speech.zarr") for each in (tmp_path / "remote", local)
        )
        xr.testing.assert_allclose(*results, atol=1e-6, rtol=0)
