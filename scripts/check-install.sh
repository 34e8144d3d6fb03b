#!/usr/bin/env bash
# Installs the committed project from a built wheel and from a git URL, and runs it from elsewhere.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PRIMD_CACHE_DIR="$work/cache"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
for source in dist/primd-*.whl "git+file://$root"; do
    venv/bin/pip install --quiet --constraint "$root/constraints.txt" "$source"
    venv/bin/python -c 'import numpy; numpy.save("x.npy", [-1.0, 2.0])'
    venv/bin/primd run '{"kind": "eltwise", "alg": "relu"}' src=x.npy -o y.npy --verbose none
    venv/bin/python -c 'import numpy; assert numpy.load("y.npy").tolist() == [0, 2]'
    rm y.npy
    venv/bin/pip uninstall --quiet --yes primd
    echo "installs and runs from ${source%%:*}"
done
