import io
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
import xarray as xr

import actstore
import cluster
import probes
from actstore import ActstoreError, InputError
from cluster.service.jobs import MOST_UNFINISHED, Jobs
from cluster.service.results import Results
from tests.network import wait_until
from tests.test_docs import ROOT, examples

pytestmark = pytest.mark.xdist_group("service")

SLOW = {"features": ["acoustics", "lexicon"], "seeds": list(range(60))}


def call(service, path, body=None, **headers):
    headers = {"Authorization": f"Bearer {service.token}"} | headers
    return requests.request("GET" if body is None else "POST", service.url + path, json=body, headers=headers)


def running(client, job):
    wait_until(lambda: client.status(job)["progress"] > 0, "the job to read something")
    assert client.status(job)["state"] == "running"


def job_workers(service):
    family = psutil.Process(service.process.pid).children(recursive=True)
    return [each for each in family if each.status() != "zombie" and each.cmdline()[:1] == ["ray::perform"]]


def test_eight_clients_get_the_librarys_answers(service):
    store = actstore.open(service.store)
    questions = [
        ("encode", {"features": ["acoustics", "phonetics"], "shares": True}),
        ("encode", {"features": {"both": ["speaker", "pos"]}, "split": probes.Split(group=None, seed=1)}),
        ("decode", {"targets": ["phone", "acoustics"], "by": "speaker", "weights": True}),
        ("decode", {"targets": "pos", "inputs": ["phone"]}),
        ("retrieve", {"targets": "lexicon"}),
        ("similarity", {}),
        *[("rows", {})] * 4,
    ]
    selections = [
        {},
        {"where": {"speaker": {"not": "slt"}}},
        {"where": {"position": {"min": 3}}, "layers": [0, 2]},
    ]
    chance = random.Random(0)
    asked = [
        (chance.choice(["speech", "text"]), chance.randrange(len(questions)), chance.randrange(3))
        for _ in range(200)
    ]

    @cache
    def expected(name, question, selection):
        (probe, options), dataset = questions[question], actstore.select(store[name], **selections[selection])
        return dataset.load() if probe == "rows" else getattr(probes, probe)(dataset, **options)

    def ask(share):
        client = service.client()
        return [
            getattr(client, questions[q][0])(name, **questions[q][1], **selections[s]) for name, q, s in share
        ]

    server = psutil.Process(service.process.pid)
    before, shares = server.memory_info().rss, [asked[start::8] for start in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for share, answers in zip(shares, pool.map(ask, shares), strict=True):
            for each, answer in zip(share, answers, strict=True):
                xr.testing.assert_allclose(answer, expected(*each), atol=1e-6)
                assert answer.attrs.items() >= expected(*each).attrs.items()
    assert server.memory_info().rss - before < 250e6


def test_datasets_labels_and_npy(service):
    speech = actstore.open(service.store)["speech"]
    assert service.client().datasets()["speech"]["rows"] == speech.sizes["row"]
    counts = call(service, "/api/datasets/speech/labels/speaker").json()["counts"]
    assert counts["rms"] == (speech.speaker == "rms").sum()
    body = call(
        service, "/api/datasets/speech/rows", {"where": {"speaker": "rms"}, "layers": 1, "format": "npy"}
    ).content
    np.testing.assert_array_equal(
        np.load(io.BytesIO(body)), speech.activations[1, speech.speaker.values == "rms"]
    )


def test_identical_requests_share_one_job_that_outlives_its_worker(service):
    client = service.client()
    first, second = (client.submit("encode", "odd", **SLOW) for _ in range(2))
    running(client, first)
    assert client.cancel(first)["state"] == "cancelled"
    (worker,) = job_workers(service)
    worker.kill()
    expected = probes.repeat(probes.encode, actstore.open(service.store)["odd"], **SLOW)
    xr.testing.assert_allclose(client.result(second), expected, atol=1e-6)
    with pytest.raises(ActstoreError, match="cancelled"):
        client.result(first)


def test_a_full_queue_refuses_and_cancelling_stops_the_work(service):
    client, slowest = service.client(), SLOW | {"seeds": list(range(250)), "shares": True}
    jobs = [client.submit("encode", "odd", **slowest, title=str(number)) for number in range(MOST_UNFINISHED)]
    with pytest.raises(ActstoreError, match="jobs are waiting"):
        client.submit("encode", "odd", **slowest)
    wait_until(lambda: job_workers(service), "a job to start")
    for job in reversed(jobs):
        client.cancel(job)
    wait_until(lambda: not job_workers(service), "the work to stop", 20)
    assert client.decode("odd", "phone").accuracy.notnull().all()


def test_finished_results_outlive_the_service(service):
    class NoRay:
        """Fails any job that would be computed."""

        def __getattr__(self, name):
            return lambda *_, **__: self

        def values(self):
            return []

        def __call__(self, *_):
            return self

    client = service.client()
    client.result(job := client.submit("decode", "odd", targets="speaker"))
    restarted = Jobs(actstore.open(service.store), NoRay(), Results(service.results), None)
    assert restarted.status(job).state == "done"
    question = cluster.service.schema.Decode(targets="speaker")
    assert restarted.submit("odd", question).state == "done"
    (file,) = service.results.glob(f"{job[:32]}*")
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert client.status(client.submit("decode", "odd", targets="speaker"), wait=30)["state"] == "done"


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        ("encode", {"features": ["acoustic"]}, "Did you mean 'acoustics'"),
        ("encode", {"method": {"Pipeline": {"memory": "/tmp"}}}, "'ridge' or 'banded'"),
        ("encode", {"where": "speaker == 'rms'"}, "valid dictionary"),
        ("encode", {"seeds": list(range(1000))}, "at most 256"),
        ("retrieve", {"targets": "../../other.zarr"}, "Unknown dataset"),
        ("decode", {"targets": "phone", "where": {"word": ["x" * 100] * 20000}}, "may hold 1,048,576 bytes"),
    ],
)
def test_bad_requests_are_refused_at_once(service, probe, options, message):
    with pytest.raises(InputError, match=message):
        service.client().submit(probe, "speech", **options)


def test_a_jobs_error_reaches_its_client(service):
    with pytest.raises(ActstoreError, match="Unknown speaker 'nobody'"):
        service.client().decode("speech", "phone", where={"speaker": "nobody"})


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_the_guard(service, headers, status):
    assert call(service, "/api/datasets", **headers).status_code == status


def test_other_addresses_need_a_token(store_path, monkeypatch):
    monkeypatch.delenv("ACTSTORE_TOKEN", raising=False)
    monkeypatch.setattr(
        "cluster.service.server._listening", lambda *_: pytest.fail("It would have listened.")
    )
    for options in ({"host": "0.0.0.0"}, {"names": ["lab.example"]}):
        with pytest.raises(InputError, match="Set ACTSTORE_TOKEN"):
            cluster.serve(store_path, **options)


def test_the_shown_program_reproduces_the_result(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    where = {"speaker": {"not": "'); import os #"}}
    options = {
        "targets": "phone",
        "by": "speaker",
        "given": "layer:0",
        "where": where,
        "layers": [1],
        "seeds": [1, 2],
        "per_utterance": 8,
    }
    client = service.client()
    result = client.result(job := client.submit("decode", "odd", **options, split={"folds": 3}))
    exec(call(service, f"/api/summary?result={job[:32]}").json()["python"], variables := {})
    xr.testing.assert_allclose(variables["results"][0], result)
    assert ",'=1+1," in call(service, f"/api/table?result={job[:32]}&name=scores-level").text


def test_schemathesis_finds_no_server_error(service, tmp_path):
    client = service.client()
    client.result(job := client.submit("encode", "odd"))
    known = {
        "path.name": "odd",
        "path.label": "phone",
        "path.ticket": job,
        "path.key": job[:32],
        "query.result": job[:32],
    }
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"{key}" = "{value}"\n' for key, value in known.items())
    )
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{service.url}/openapi.json",
        "--checks",
        checks,
    ]
    options = [
        "--phases",
        "fuzzing",
        "--max-examples",
        "15",
        "--seed",
        "0",
        "-H",
        f"Authorization: Bearer {service.token}",
    ]
    subprocess.run([*command, *options], cwd=tmp_path, check=True, timeout=600)


def test_the_manuals_example_runs(service, monkeypatch):
    monkeypatch.setenv("ACTSTORE_TOKEN", service.token)
    (example,) = examples(ROOT / "docs/service.md", "python")
    exec(
        example.replace("http://127.0.0.1:8000", service.url).replace("wav2vec2-base-960h", "speech"),
        variables := {},
    )
    assert variables["fit"].attrs["probe"] == "decode"
