"""The command as a real process, with its own embedded Ray."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import actstore
from cluster.cli import main
from tests.samples import files_of

COMMAND = str(Path(sys.executable).with_name("actstore"))
SLOW_MODEL = """
import sys, time, torch, actstore

class Slow(torch.nn.Module):
    def forward(self, samples):
        time.sleep(0.5 * sys.argv[0].endswith("default_worker.py"))  # only in a Ray worker
        return samples.unfold(1, 8, 320)

slow = actstore.Module(Slow())
"""


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def watch(process, until):
    """The process's descendants and the addresses that they used, up to when `until()` holds."""
    family, addresses, deadline = set(), set(), time.monotonic() + 240
    while not until():
        assert time.monotonic() < deadline
        with suppress(psutil.Error):
            family.update(psutil.Process(process.pid).children(recursive=True))
            for member in family:
                with suppress(psutil.Error):
                    addresses.update(
                        end.ip for each in member.net_connections() for end in (each.laddr, each.raddr) if end
                    )
        time.sleep(0.2)
    return family, addresses


def assert_all_ended(family):
    _, alive = psutil.wait_procs(family, timeout=30)
    assert [each.cmdline() for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture
def slow_run(corpus, tmp_path):
    """An extraction that takes long enough to interrupt, and whether it has written some blocks."""
    (tmp_path / "slow.py").write_text(SLOW_MODEL)
    command = [COMMAND, "extract", corpus, tmp_path / "a.zarr", "--model", f"module:{tmp_path}/slow.py:slow"]
    journal = tmp_path / "a.zarr/slow/activations/journal"
    return [
        *command,
        "--per-utterance",
        "all",
        "--aligner",
        "none",
    ], lambda: len(list(journal.glob("*.json"))) > 1


def assert_resumes(command, tmp_path):
    assert not actstore.open(tmp_path / "a.zarr").info()["datasets"]["slow"]["complete"]
    resumed = [*map(str, command[1:]), "--no-ray"]
    for arguments in (resumed, [each.replace("a.zarr", "whole.zarr") for each in resumed]):
        assert main(arguments) == 0
    stored = (files_of(tmp_path / name) for name in ("a.zarr", "whole.zarr"))
    assert {name: data for name, data in next(stored).items() if not name.endswith(".partial")} == next(
        stored
    )


def test_ray_keeps_to_loopback_leaves_home_alone_and_stops_on_sigterm(slow_run, tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("RAY_") or "nice" in name
    }
    command, is_under_way = slow_run
    process = subprocess.Popen(command, env=environment | {"HOME": str(home)})
    family, addresses = watch(process, until=lambda: is_under_way() or process.poll() is not None)
    process.terminate()
    assert process.wait(30) == 130
    assert addresses
    assert all(map(is_loopback, addresses))
    assert list(home.iterdir()) == []
    assert_all_ended(family)
    assert_resumes(command, tmp_path)


def test_ray_tries_no_outside_address(tmp_path):
    """Traced inside a network namespace with no way out, so that a failure reaches nobody."""
    if not all(map(shutil.which, ["strace", "unshare", "ip"])) or subprocess.call(["unshare", "-rn", "true"]):
        pytest.skip("needs strace, ip and network namespaces")
    script = "import cluster, time\nwith cluster.connect() as ray: ray.submit(time.sleep, 3).result()"
    traced = 'ip link set lo up && exec strace -f --seccomp-bpf -e trace=connect,bind,sendto -o "$@"'
    subprocess.run(
        ["unshare", "-rn", "sh", "-c", traced, "-", tmp_path / "trace", sys.executable, "-c", script],
        check=True,
    )
    trace = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', trace))
    assert addresses
    assert all(map(is_loopback, addresses))
    assert "htons(53)" not in trace


def test_a_killed_run_resumes_to_the_same_store(slow_run, tmp_path):
    command, is_under_way = slow_run
    process = subprocess.Popen(command)
    family, _ = watch(process, until=lambda: is_under_way() or process.poll() is not None)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    for member in family:  # Ray's idle agents take a minute to leave; all that writes must go at once
        with suppress(psutil.Error):
            if "Agent" in "".join(member.cmdline()[:1]):
                member.kill()
    assert_all_ended(family)
    assert_resumes(command, tmp_path)


def test_each_actor_sees_only_its_own_gpu():
    script = """
import os, time, cluster
from actstore.work import Needs

def visible(_=None):
    time.sleep(1)
    return os.environ["CUDA_VISIBLE_DEVICES"]

with cluster.connect(cpus=2, gpus=2) as ray:
    with ray.workers(Needs(jobs=6, memory=1)) as actors:
        print(sorted(set(actors.map(visible, range(6)))))
    print(len(ray.on_gpus().submit(visible).result()), repr(ray.submit(visible).result()))
with cluster.connect() as again:
    print(again.submit(abs, -1).result())
"""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    output = subprocess.run(
        [sys.executable, "-c", script], env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    assert output.stdout.splitlines() == ["['0', '1']", "1 ''", "1"]


def test_several_models_share_fewer_gpus_and_each_spreads_over_them(corpus, tmp_path):
    script = """
import os, sys, time, actstore, cluster, torch, actstore.jobs

corpus, store, notes = sys.argv[1:]
actstore.jobs._UTTERANCES_PER_JOB = 1

class Witness(torch.nn.Module):
    def forward(self, samples):
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            with open(notes, "a") as file:
                print(os.environ["CUDA_VISIBLE_DEVICES"], file=file)
            time.sleep(0.3)
        return samples.unfold(1, 320, 320)

with cluster.connect(cpus=2, gpus=2) as ray:
    models = [actstore.Module(torch.nn.Unflatten(1, (-1, 1))), actstore.Module(Witness())]
    actstore.extract(corpus, store, models, per_utterance=150, aligner="none", executor=ray)
"""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    arguments = [corpus, tmp_path / "a.zarr", tmp_path / "seen"]
    subprocess.run([sys.executable, "-c", script, *arguments], env=environment, check=True, timeout=300)
    assert set((tmp_path / "seen").read_text().split()) == {"0", "1"}
    store = actstore.open(tmp_path / "a.zarr")
    assert (sorted(store), store.verify()) == (["Unflatten", "Witness"], [])


def test_help_imports_nothing_heavy():
    script = "import sys, cluster.cli; cluster.cli.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {"numpy", "xarray", "torch", "ray"}.intersection(loaded)
