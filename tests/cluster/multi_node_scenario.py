"""Run by test_multi_node.py inside sealed namespaces: a study on two workers, with its data in S3."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import actstore
import cluster
from actstore.store import lock
from actstore.store.folder import Folder
from actstore.store.store import writing
from tests.network import ADDRESS, BUCKET, Site, wait_until

folder = Path(sys.argv[1])
study, store = json.loads((folder / "study.yaml").read_text()), f"{BUCKET}/runs/a.zarr"
(private := folder / "private").mkdir()

site = Site(folder)
site.start_head()
site.start_worker("first")
site.start_worker("second", before=f"mount -t tmpfs tmpfs {private}")
storage = site.start_s3()
storage.put(study["corpus"], f"{BUCKET}/corpus", recursive=True)
remote = study | {"corpus": f"{BUCKET}/corpus", "store": store, "output": "remote"}
(folder / "remote.yaml").write_text(json.dumps(remote))

token, os.environ["RAY_AUTH_TOKEN"] = os.environ["RAY_AUTH_TOKEN"], "wrong"
with pytest.raises(actstore.ActstoreError, match="RAY_AUTH_TOKEN"):
    cluster.connect(ADDRESS)
os.environ["RAY_AUTH_TOKEN"] = token

with cluster.connect(ADDRESS) as ray:
    wait_until(lambda: ray.slots == 2, "both workers")
    # The second node has a disk of its own at this path.
    with pytest.raises(actstore.ActstoreError, match=r"10\.77\.0\.3.*does not see the store"):
        actstore.extract(study["corpus"], private / "a.zarr", study["models"], executor=ray)
    cluster.run_study(folder / "remote.yaml", executor=ray)
    assert actstore.open(store).verify(ray) == []

with writing(store), pytest.raises(actstore.StoreError, match="Another run is writing"):
    actstore.remove(store, "speech")
lock.EXPIRE_SECONDS = 1
(Folder(store) / lock.LEASES).write("7", b"a writer that died")
started = time.monotonic()
actstore.write(store, actstore.open(store)["speech"].isel(row=slice(20)), name="few")
assert time.monotonic() - started >= lock.EXPIRE_SECONDS
assert list(actstore.remove(store, "few")) == ["speech"]

storage.get(store, str(folder / "fetched.zarr"), recursive=True)
storage.rm(f"{store}/speech/activations/c/1/0/0")
assert "activations/c/1/0/0 is missing" in actstore.open(store).verify()[0]
with pytest.raises(actstore.InputError, match="no store"):
    actstore.open(f"{BUCKET}/absent.zarr")

secrets = [
    os.environ[name].encode() for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "RAY_AUTH_TOKEN")
]
for file in (
    each for place in ("fetched.zarr", "remote") for each in (folder / place).rglob("*") if each.is_file()
):
    assert not any(secret in file.read_bytes() for secret in secrets), file
shutil.rmtree(folder / "s3", ignore_errors=True)
