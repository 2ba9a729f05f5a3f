"""Workers that die, disks that fill, and stores that grow while they are read."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import xarray as xr

import actstore
from actstore import datasets, jobs
from actstore.errors import WorkerLostError
from tests.samples import files_of


class Fragile(ThreadPoolExecutor):
    """Loses the worker of any job that runs one of these utterances."""

    def __init__(self, fatal):
        super().__init__(1)
        self.fatal = fatal

    def submit(self, work, job):
        def run():
            pieces = job.pieces if isinstance(job, jobs.Job) and any(rows for _, rows in job.pieces) else []
            if any(self.fatal(each.id) and each.id not in job.fatal for each, _ in pieces):
                raise WorkerLostError("It died.")
            return work(job)

        return super().submit(run)


def test_an_utterance_that_kills_its_workers_is_isolated_and_named(
    corpus, speech_model, store_path, tmp_path
):
    poison, options = "rms-synthetic-0002", {"per_utterance": "all"}
    store = actstore.extract(
        corpus, tmp_path / "a.zarr", speech_model, executor=Fragile(poison.__eq__), **options
    )
    assert store.info()["datasets"]["speech"]["skipped"] == {poison: jobs.FATAL}
    others = actstore.select(actstore.open(store_path)["speech"], {"utterance": {"not": poison}})
    xr.testing.assert_allclose(store["speech"].activations, others.activations, atol=1e-5)
    with pytest.raises(WorkerLostError, match="one utterance after another"):
        actstore.extract(corpus, tmp_path / "a.zarr", speech_model, name="other", executor=Fragile(bool))


def test_a_full_disk_is_named_and_the_run_resumes(small_corpus, speech_model, tmp_path, monkeypatch):
    def extract(name):
        return actstore.extract(small_corpus, tmp_path / name, speech_model, per_utterance="all")

    def write_until_full(path, data, write=Path.write_bytes):
        if "activations/c/2/1" in str(path):
            write(path, data[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    with monkeypatch.context() as patch, pytest.raises(actstore.StorageError, match="the disk is full"):
        patch.setattr(Path, "write_bytes", write_until_full)
        extract("a.zarr")
    assert list(actstore.open(tmp_path / "a.zarr")) == []
    xr.testing.assert_allclose(extract("a.zarr")["speech"], extract("b.zarr")["speech"], atol=1e-5)
    assert files_of(tmp_path / "a.zarr").keys() == files_of(tmp_path / "b.zarr").keys()


def test_finished_models_are_read_while_another_is_written(
    small_corpus, speech_model, text_model, tmp_path, monkeypatch
):
    seen, fill = [], datasets.Destination.fill

    def look_then_fill(*arguments):
        seen.append(
            {
                name: each.activations.values.shape[0]
                for name, each in actstore.open(tmp_path / "a.zarr").items()
            }
        )
        fill(*arguments)

    monkeypatch.setattr(datasets.Destination, "fill", look_then_fill)
    actstore.extract(small_corpus, tmp_path / "a.zarr", [speech_model, text_model], layers=[0])
    actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model, layers=[1])
    assert seen == [{}, {"speech": 1}, {"speech": 1, "text": 1}]
