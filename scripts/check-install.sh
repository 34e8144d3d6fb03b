#!/usr/bin/env bash
# Installs the committed project from a wheel, an sdist and a git URL, and runs it from a folder
# that has its own engine/, schemas/ and service/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PRIMD_CACHE_DIR="$work/cache" PYTHONPATH="$work"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet --constraint "$root/constraints.txt" hatchling
(cd "$root" && "$work/venv/bin/hatchling" build --directory "$work/dist" >/dev/null)
for name in engine schemas service; do
    mkdir "$name"
    echo "raise ImportError('this $name is the application\'s own')" >"$name/__init__.py"
done
files=$(git -C "$root" ls-files engine schemas service | wc -l)

for source in dist/primd-*.whl dist/primd-*.tar.gz "git+file://$root"; do
    venv/bin/pip install --quiet --constraint "$root/constraints.txt" "$source"
    venv/bin/python - "$files" <<'END'
import sys
from importlib.metadata import files

import numpy
import primd

paths = [x.parts for x in files("primd") if x.parts[0] != ".." and x.suffix != ".pyc"]
assert {x[0] for x in paths if not x[0].endswith(".dist-info")} == {"primd"}
assert sum(x[1] in ("engine", "schemas", "service") for x in paths) == int(sys.argv[1])
numpy.save("x.npy", [-1.0, 2.0])
with primd.Client(in_process=True) as client:
    assert client.execute({"kind": "eltwise", "alg": "abs"}, src=[-1.0])["dst"] == 1
END
    venv/bin/primd run '{"kind": "eltwise", "alg": "relu"}' src=x.npy -o y.npy --verbose none
    venv/bin/python -c 'import numpy; assert numpy.load("y.npy").tolist() == [0, 2]'
    rm y.npy
    venv/bin/pip uninstall --quiet --yes primd
    echo "installs primd alone, and runs, from ${source%%:*}"
done
