#!/usr/bin/env bash
# install_ppgs.sh PYTHON INSTALL...: install ppgs, whose own requirements do not resolve.
set -euo pipefail
python=$1
shift

"$@" --no-deps ppgs==0.0.9 espnet==202511 torchaudio
"$@" yapecs pypar torchutil librosa 'moviepy>=2' opencv-python-headless

# torchaudio's compiled part links to CUDA, so it fails to load beside a CPU-only torch. ppgs does not use it.
if ! "$python" -c 'import torchaudio' 2> /dev/null; then
    rm -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/torchaudio/lib/*.so
fi
