"""Install the spaCy pipeline into this environment: from conda-forge given micromamba, else from spaCy."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

from actstore.features.spacy_pipeline import DEFAULT_PIPELINE

if find_spec(DEFAULT_PIPELINE):
    sys.exit()
if not shutil.which("micromamba"):
    sys.exit(subprocess.call([sys.executable, "-m", "spacy", "download", DEFAULT_PIPELINE]))
with tempfile.TemporaryDirectory() as scratch:
    prefix = Path(scratch, "pipeline")
    create = ["micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", prefix]
    subprocess.run([*create, "--channel", "conda-forge", f"spacy-model-{DEFAULT_PIPELINE}=3.8"], check=True)
    package = min(prefix.rglob(DEFAULT_PIPELINE), key=lambda path: len(path.parts))
    for folder in package.parent.glob(f"{DEFAULT_PIPELINE}*"):
        shutil.copytree(folder, Path(sysconfig.get_path("purelib"), folder.name), dirs_exist_ok=True)
