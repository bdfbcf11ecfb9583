#!/usr/bin/env bash
# Install the peers in DIR, which belongs outside the checkout. Needs micromamba and `make setup`.
# PyG's sampler and DGL are compiled against older PyTorch builds, so each needs its own environment.
set -euo pipefail
dir=${1:?usage: setup_peers.sh DIR}
[ -x "$dir/pyg/bin/python" ] || micromamba create -q -y -p "$dir/pyg" -c conda-forge \
  python=3.11 'pyg-lib=0.4.0=cpu*' pytorch_geometric 'pytorch=*=cpu*' pytorch_sparse
if [ ! -x "$dir/dgl/bin/python" ]; then
  micromamba create -q -y -p "$dir/dgl" -c conda-forge \
    python=3.11 'dgl=2.3.0=py311*' 'pytorch=2.3.1=cpu_mkl*' pandas pydantic pyyaml pip
  "$dir/dgl/bin/python" -m pip -q install --no-deps torchdata==0.7.1 'setuptools<80'
fi
[ -d "$dir/tgraphx" ] ||
  "$(dirname "$0")/../.venv/bin/python" -m pip -q install --no-deps --target "$dir/tgraphx" tgraphx==1.5.1
