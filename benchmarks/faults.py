"""A seeded storm of faults on two nodes. Afterwards each store must equal an undisturbed one."""

import json
import os
import random
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import xarray as xr

import actstore
import cluster
import probes
from actstore.store.folder import Folder
from tests import network
from tests.network import ADDRESS, BIN, BUCKET, HEAD, S3_PORT
from tests.samples import DEMO_CORPUS

SEED, EACH_KIND = (
    0,
    {"actor": 5, "task": 3, "node": 2, "driver": 2, "link": 3, "storage": 4, "delete": 4, "corrupt": 4},
)
MODEL = """
import os, time, torch, actstore

class Slow(torch.nn.Conv1d):
    def forward(self, samples):
        time.sleep(float(os.environ.get("PAUSE", 0)))  # so that there is a run to disturb
        return super().forward(samples[:, None])

first, second, third = (actstore.Module(Slow(1, 16, 400, stride=320)) for _ in range(3))
"""
_REAL_S3_PORT = 8444
_QUICK_VERDICTS = {"period_ms": "1000", "timeout_ms": "2000", "failure_threshold": "3"}  # on a silent node


class _Relay(socketserver.ThreadingTCPServer):
    """Stands before the S3 server, and while `is_broken` answers with an error or hangs up."""

    daemon_threads, is_broken, request_queue_size = True, False, 128

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection((HEAD, _REAL_S3_PORT)) as server:
            threading.Thread(target=self._pass_on, args=(server, client), daemon=True).start()
            self._pass_on(client, server)
            if self.is_broken:
                client.sendall(
                    b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                )

    def _pass_on(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**20)) and not self.is_broken:
                target.sendall(data)
            if not self.is_broken:
                target.shutdown(socket.SHUT_WR)


class _Storm:
    """Each fault returns whether there was something to hit."""

    def __init__(self, site, relay, study, store, chance):
        self.site, self.relay, self.study, self.store, self.chance = (
            site,
            relay,
            study,
            Folder.at(store),
            chance,
        )
        self.process, self.runs = None, 0

    def keep_running(self):
        """Replace dead nodes, and run the command again whenever it has ended."""
        for name in ("first", "second"):
            if name not in self.site.workers or self.site.workers[name][0].poll() is not None:
                self.site.start_worker(name)
        if self.process is None or self.process.poll() is not None:
            with (self.site.folder / "driver.log").open("ab") as log:
                command = [BIN / "actstore", "run", self.study, "--address", ADDRESS]
                self.process, self.runs = subprocess.Popen(command, stdout=log, stderr=log), self.runs + 1

    def _kill(self, title):
        found = [
            each
            for each in psutil.process_iter(["cmdline"])
            if "".join(each.info["cmdline"] or ()).startswith(title)
        ]
        with suppress(psutil.Error, IndexError):
            self.chance.choice(found).kill()
            return True

    def actor(self):
        return self._kill("ray::Worker.perform")

    def task(self):
        return self._kill("ray::perform")

    def _is_busy(self):
        return any(
            "".join(each.info["cmdline"] or ()).endswith("perform")
            for each in psutil.process_iter(["cmdline"])
        )

    def node(self):
        return self._is_busy() and not self.site.kill_worker(self.chance.choice(sorted(self.site.workers)))

    def driver(self):
        return self._is_busy() and not self.process.kill()

    def link(self):
        if self._is_busy():
            self.site.set_link(name := self.chance.choice(sorted(self.site.workers)), "down")
            time.sleep(self.chance.uniform(1, 8))
            self.site.set_link(name, "up")
            return True
        return False

    def storage(self):
        if self._is_busy():
            self.relay.is_broken = True
            time.sleep(self.chance.uniform(0.5, 4))
            self.relay.is_broken = False
            return True
        return False

    def _chunk(self):
        with suppress(IndexError, FileNotFoundError):
            name = self.chance.choice(
                [name for name in self.store.files() if "/c/" in name and name[-1].isdigit()]
            )
            return name, self.store.read(name)

    def delete(self):
        return (chunk := self._chunk()) and not (self.store / chunk[0]).remove()

    def corrupt(self):
        if chunk := self._chunk():
            data = bytearray(chunk[1])
            data[self.chance.randrange(len(data))] ^= 0x10
            self.store.write(chunk[0], bytes(data))
        return chunk


def _read_throughout(store, expected, reads, stop):
    """A read may fail with one of our errors. It may never give other numbers."""
    while not stop.wait(1):
        try:
            for name, dataset in actstore.open(store).items():
                xr.testing.assert_equal(dataset, expected[name][list(dataset)])
                reads["right"] += 1
        except actstore.ActstoreError:
            reads["refused"] += 1
        except Exception as error:
            reads[f"WRONG: {error!r:.300}"] += 1


def _write_study(folder, name, store):
    study = {
        "corpus": str(DEMO_CORPUS),
        "store": store,
        "models": [f"module:model.py:{each}" for each in ("first", "second", "third")],
        "per_utterance": 60,
        "features": ["acoustics", "phonetics", "speaker"],
        "encode": {},
    }
    (folder / f"{name}.yaml").write_text(json.dumps(study))
    return folder / f"{name}.yaml"


def _inside(folder):
    (folder / "model.py").write_text(MODEL)
    calm = cluster.run_study(_write_study(folder, "calm", "calm.zarr")).parent
    expected = {name: each.load() for name, each in actstore.open(folder / "calm.zarr").items()}
    os.environ |= {
        "PAUSE": "0.25",
        **{f"RAY_health_check_{key}": value for key, value in _QUICK_VERDICTS.items()},
    }
    site, chance, injected, reads = network.Site(folder), random.Random(SEED), Counter(), Counter()
    site.start_head()
    site.start_s3(_REAL_S3_PORT)
    relay = _Relay((HEAD, S3_PORT), None)
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    while injected.total() < 50:
        name = f"storm{len(list(folder.glob('storm*.yaml')))}"
        store = f"{BUCKET}/{name}.zarr" if name[-1] in "02468" else str(folder / f"{name}.zarr")
        storm, stop = _Storm(site, relay, _write_study(folder, name, store), store, chance), threading.Event()
        reader = threading.Thread(target=_read_throughout, args=(store, expected, reads, stop))
        reader.start()
        due = [
            kind
            for kind, count in EACH_KIND.items()
            if kind != "storage" or "://" in store
            for _ in range(count)
        ]
        chance.shuffle(due)
        storm.keep_running()
        while due and storm.process.poll() != 0:
            storm.keep_running()
            if kind := next((kind for kind in due[:3] if getattr(storm, kind)()), None):
                due.remove(kind)
                injected[kind] += 1
            else:
                due.append(due.pop(0))
            time.sleep(chance.uniform(1, 4) if kind else 0.3)
        while storm.process.poll() != 0 or actstore.open(store).verify():
            assert storm.runs < 25, "The run never finishes; see driver.log."
            storm.keep_running()
            time.sleep(0.5)
        stop.set()
        reader.join()
        for each, dataset in expected.items():
            xr.testing.assert_identical(actstore.open(store)[each], dataset)
            results = (
                probes.load(place / f"results/encode/{each}.zarr")
                for place in (calm, folder / f"{name}-output")
            )
            xr.testing.assert_allclose(*results, atol=1e-6, rtol=0)
        print(
            f"{store} equals the undisturbed store after {storm.runs} runs; faults so far: "
            f"{injected.total()}",
            flush=True,
        )
    print(f"=> {injected.total()} faults {dict(injected)}; reads meanwhile: {dict(reads)}")
    assert set(reads) <= {"right", "refused"}


def storm(folder):
    """killed actors, tasks, nodes and drivers, cut links, storage errors, deleted and corrupted chunks"""
    if absent := network.lacking("weed"):
        print(f"Skipped: needs {absent}.")
    else:
        network.run_sealed("benchmarks.faults", folder / f"faults-{time.time_ns()}", timeout=3000)


CASES = {"faults": storm}

if __name__ == "__main__":
    _inside(Path(sys.argv[1]))
