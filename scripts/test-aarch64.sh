#!/usr/bin/env bash
# Runs the engine's tests for AArch64 under qemu-user, on Debian, as root. Arguments go to pytest.
# Emulation is slow: choose tests with -k. The CPU has the dot product; QEMU_CPU=cortex-a53 has not.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/.peers/aarch64

if ! command -v debootstrap >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    apt-get update --quiet=2
    apt-get install --yes --quiet=2 debootstrap qemu-user >/dev/null
fi
if [ ! -e "$root/ready" ]; then
    mirror=$(apt-get indextargets --format '$(REPO_URI)' | grep -v security | head -n 1)
    debootstrap --arch=arm64 --download-only --variant=minbase --include=python3,libstdc++6 \
        bookworm "$root" "$mirror" >/dev/null
    for package in "$root"/var/cache/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink -C "$root"
    done
    "${PYTHON:-python3}" -m pip install --quiet --no-warn-conflicts --target "$root/packages" \
        --constraint constraints.txt --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        filelock httptools httpx hypothesis ml_dtypes numba onnx orjson pydantic pytest
    touch "$root/ready"
fi

PYTHONPATH=$root/packages ONEDNN_LIBRARY=/nonexistent QEMU_CPU=${QEMU_CPU:-neoverse-n1} \
    exec qemu-aarch64 -L "$root" "$root/usr/bin/python3.11" -m pytest "$@"
