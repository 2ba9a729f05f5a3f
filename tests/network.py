"""A Ray head, workers and an S3 server in network namespaces that have no way out.

`run_sealed` runs a script in fresh namespaces, where it builds a `Site`. All of it ends with the script.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
HEAD = "10.77.0.1"
ADDRESS, S3_PORT, BUCKET = f"{HEAD}:6379", 8333, "s3://lab"
_APART = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_OWN_RAY_FOLDER = "mkdir -p /tmp/ray && mount -t tmpfs tmpfs /tmp/ray"


def lacking(*programs):
    """What this machine lacks for a sealed site."""
    absent = [name for name in ("unshare", "ip", *programs) if not shutil.which(name)]
    return absent or ["namespaces"] * bool(subprocess.call([*_APART, "--map-root-user", "true"]))


def run_sealed(module, folder, *arguments, timeout):
    home = folder / "home"
    home.mkdir(parents=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray asks no cloud about the machine
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
    environment |= {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HF_HUB_OFFLINE": "1",
        "ACTSTORE_CACHE_GB": "0",
        "RAY_worker_niceness": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "AWS_ENDPOINT_URL": f"http://{HEAD}:{S3_PORT}",
        "AWS_ACCESS_KEY_ID": f"key{secrets.token_hex(8)}",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [*_APART, "--map-root-user", sys.executable, "-m", module, folder, *map(str, arguments)]
    subprocess.run(command, env=environment, cwd=ROOT, check=True, timeout=timeout)


def shell(line):
    subprocess.run(line, shell=True, check=True)


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Timed out waiting for {what}"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HEAD, port)) == 0


class Site:
    """The script's own namespace is the head node."""

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
        assert os.getpid() == 1, "Start this through run_sealed."
        self.folder, self.workers, self._started = folder, {}, 0
        shell(f"ip link set lo up && ip link add hub type bridge && ip address add {HEAD}/24 dev hub")
        shell(f"ip link set hub address 02:00:00:00:00:01 up && {_OWN_RAY_FOLDER}")

    def _start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, **options)

    def start_s3(self, port=S3_PORT):
        import s3fs

        keys = {
            "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
            "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        settings, data = self.folder / "s3.json", self.folder / "s3"
        settings.write_text(
            json.dumps({"identities": [{"name": "lab", "credentials": [keys], "actions": ["Admin"]}]})
        )
        data.mkdir()
        options = f"-ip={HEAD} -s3 -s3.port={port} -master.volumeSizeLimitMB=256 -master.telemetry=false"
        self._start(
            "s3", ["weed", "server", f"-dir={data}", f"-s3.config={settings}", *options.split()], cwd=data
        )
        wait_until(lambda: listens(port), "SeaweedFS")
        storage = s3fs.S3FileSystem(endpoint_url=f"http://{HEAD}:{port}", use_listings_cache=False)
        storage.mkdir(BUCKET)
        return storage

    def start_head(self):
        options = f"--head --node-ip-address={HEAD} --num-cpus=0 --include-dashboard=false"
        self._start("head", _ray_start(options))

    def start_worker(self, name, before="true"):
        """`before` is a shell command that runs in the worker's own namespaces."""
        self._started += 1
        address, link = f"10.77.0.{self._started + 1}", f"link{self._started}"
        ray = " ".join(_ray_start(f"--address={ADDRESS} --node-ip-address={address} --num-cpus=1"))
        network = f"ip link set lo up && ip address add {address}/24 dev wire && ip link set wire up"
        script = f"read wired && {network} && {_OWN_RAY_FOLDER} && {before} && exec {ray}"
        process = self._start(name, [*_APART, "sh", "-c", script], stdin=subprocess.PIPE)
        own = Path("/proc/self/ns/net").readlink()
        wait_until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != own, "a namespace")
        shell(
            f"ip link add {link} type veth peer name wire netns {process.pid} && ip link set {link} master "
            "hub up"
        )
        wait_until(lambda: listens(6379), "the head")
        process.stdin.write(b"\n")
        process.stdin.close()
        self.workers[name] = (process, link)

    def kill_worker(self, name):
        self.workers[name][0].kill()
        self.workers.pop(name)[0].wait()

    def set_link(self, name, state):
        subprocess.run(["ip", "link", "set", self.workers[name][1], state], check=False)


def _ray_start(options):
    return [
        str(BIN / "ray"),
        "start",
        "--block",
        "--disable-usage-stats",
        "--object-store-memory=100000000",
        *options.split(),
    ]
