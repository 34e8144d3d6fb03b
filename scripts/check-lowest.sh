#!/usr/bin/env bash
# Tests the service with the lowest version of each dependency that pyproject.toml admits. What
# those depend on is at its newest, as it would be for a user.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work/venv"
python=$work/venv/bin/python
"$python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
uv_pip() { "$work/venv/bin/uv" pip "$@" --quiet --python "$python"; }
uv_pip install --resolution lowest-direct --only-binary :all: -r pyproject.toml
uv_pip install --no-deps --editable .
uv_pip install hypothesis pytest safetensors

# Left out: tests that start one more process and use no more of a library.
"$python" -m pytest tests/service/test_{help,clients,messages,retries,routes}.py \
    -k 'not (explain_their_failures or ends_with_its_parent or outlive_eviction)'

uv_pip uninstall uvloop
"$python" -m pytest tests/service/test_clients.py -k "awkward or mirrors"
echo "works with the lowest versions, and without uvloop"
