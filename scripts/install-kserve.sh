#!/usr/bin/env bash
# KServe's package and Kubernetes' schemas, in .peers/kserve. KServe caps protobuf and more, so it
# cannot share primd's venv.
set -euo pipefail
venv=$(cd "$(dirname "$0")/.." && pwd)/.peers/kserve
packages=(kserve==0.21.0 kubernetes-validate==1.37.0)

if [ "$(cat "$venv/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
    echo "${packages[*]}" >"$venv/installed"
fi
