import os
import warnings
from concurrent.futures import Executor, wait

import pytest
import xarray as xr

import actstore
import cluster
import probes
from actstore.work import Needs
from cluster.pool import Share, share_node


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "16")
        patch.setenv("ACTSTORE_CACHE_GB", "0")
        with cluster.connect(cpus=2, gpus=0) as executor:
            assert executor.slots == 2
            yield executor


def test_it_is_an_executor(ray):
    assert isinstance(ray, Executor)
    assert list(ray.map(pow, [2, 3], [3, 2])) == [8, 9]
    futures = [ray.submit(os.getpid), ray.submit(int, "ff", base=16)]
    wait(futures)
    assert futures[0].result() != os.getpid()
    assert futures[1].result() == 255
    with pytest.raises(ZeroDivisionError):
        ray.submit(divmod, 1, 0).result()


def test_users_errors_and_warnings_come_back_as_they_are(ray):
    with pytest.raises(actstore.InputError, match=r"^There is no store"):
        ray.submit(lambda: actstore.open("/no/such/store")).result()
    with pytest.warns(probes.NotConvergedWarning, match="slow"):
        ray.submit(warnings.warn, "slow", probes.NotConvergedWarning).result()


def test_workers_keep_to_one_thread_each(ray):
    def threads():
        import threadpoolctl
        import torch

        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}

    assert ray.submit(threads).result() == {1}
    with ray.workers(Needs(jobs=2, memory=1, copies=2)) as actors:
        assert actors.submit(threads).result() == {1}


def test_two_actors_give_the_same_store_as_one_process(
    ray, corpus, speech_model, store_path, tmp_path, monkeypatch
):
    monkeypatch.setattr("actstore.jobs._UTTERANCES_PER_JOB", 2)
    actstore.extract(corpus, tmp_path / "a.zarr", speech_model, per_utterance="all", executor=ray, workers=2)
    stored = actstore.add_features(tmp_path / "a.zarr", ["acoustics", "phonetics"], executor=ray)["speech"]
    xr.testing.assert_allclose(stored, actstore.open(store_path)["speech"][list(stored)], atol=1e-5)


@pytest.mark.parametrize(
    ("probe", "options"),
    [
        ("encode", {"features": ["acoustics", "phone", "syntax"], "shares": True}),
        ("encode", {"features": ["acoustics", "phone"], "method": "banded"}),
        ("decode", {"targets": ["speaker", "acoustics"], "by": "speaker"}),
        ("decode", {"targets": "speaker", "method": "logistic"}),
        ("decode", {"targets": "speaker", "method": "GaussianNB"}),
        ("retrieve", {"targets": "lexicon"}),
        ("similarity", {}),
    ],
)
def test_probes_give_the_same_numbers_on_ray(ray, store_path, probe, options):
    dataset, run = actstore.open(store_path)["speech"], getattr(probes, probe)
    xr.testing.assert_allclose(run(dataset, **options, executor=ray), run(dataset, **options), atol=1e-6)


def test_actors_are_sized_to_the_cluster():
    needs = Needs(jobs=99, memory=2000)
    assert share_node({"CPU": 32, "GPU": 4, "memory": 1e6}, needs, 2) == Share(4, 4, 1, 2000)
    assert share_node({"CPU": 8, "GPU": 4, "memory": 1e6}, Needs(99, 2000, copies=16), 2) == Share(
        8, 1, 0.5, 2000
    )
    assert share_node({"CPU": 64, "memory": 1e6}, needs, 1) == Share(8, 8, 0, 2000)
    assert share_node({"CPU": 64, "memory": 1e6}, Needs(2, 2000), 1) == Share(2, 32, 0, 2000)
    assert share_node({"CPU": 8, "memory": 5000}, needs, 1) == Share(2, 4, 0, 2000)
    assert share_node({"CPU": 8, "memory": 1000}, needs, 1) == Share(1, 8, 0, 900)
