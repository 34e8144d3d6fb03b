#!/usr/bin/env bash
# Builds the Dockerfile and serves a request from the image, with no Docker engine or registry.
# Needs root on Debian. PIP_CERT, if set, is passed as the build secret.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "check-image: $*" >&2; exit 1; }
[ "$(id -u)" = 0 ] || fail "debootstrap and chroot need root"
if ! { command -v buildah && command -v debootstrap && command -v jq && command -v curl && command -v openssl; } >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        buildah debootstrap jq curl openssl >/dev/null
fi

work=$(mktemp -d)
sandbox=
clean_up() {
    if [ -n "$sandbox" ]; then
        kill -KILL "$sandbox" 2>/dev/null || true
        wait "$sandbox" 2>/dev/null || true
    fi
    rm -rf --one-file-system "$work"
}
trap clean_up EXIT
export BUILDAH_ISOLATION=chroot TMPDIR=$work
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }

# Stands in for the official Python image.
unshare --mount debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    bookworm "$work/base" >"$work/log" 2>&1 || fail "debootstrap failed: $(tail "$work/log")"
rm "$work"/base/var/cache/apt/archives/*.deb
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/base" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" primd-base >/dev/null

buildah bud --pull-never --format docker --build-arg BASE_IMAGE=primd-base --tag primd \
    ${PIP_CERT:+--secret "id=pip_cert,src=$PIP_CERT"} . >"$work/log" 2>&1 ||
    fail "the build failed: $(tail -n 30 "$work/log")"
root=$(buildah mount "$(buildah from --pull-never primd)")
echo "builds: $(du -sm "$root" | cut -f1) MB, of which $(du -sm "$root/opt/primd" | cut -f1) MB are primd and its dependencies"

# Everything below runs as the image's own configuration says.
buildah inspect --type image primd | jq .Docker.config >"$work/config"
config() { jq -r "$1" "$work/config"; }
user=$(config .User)
volume=$(config '.Volumes | keys[]')
mapfile -t variables < <(config '.Env[]')
mapfile -t entrypoint < <(config '.Entrypoint + .Cmd | .[]')
mapfile -t health < <(config '.Healthcheck.Test[1:][]')
[[ $user =~ ^[1-9][0-9]*:[1-9][0-9]*$ ]] || fail "the user $user is root, or not numeric"
[[ " ${variables[*]} " = *" PRIMD_HOST=0.0.0.0 "* ]] || fail "a published port would not reach the server"
[ "$(config '.ExposedPorts | keys | join(" ")')" = "8000/tcp 8001/tcp" ] || fail "wrong exposed ports"
[[ " ${variables[*]} " = *" PRIMD_GRPC_PORT=8001 "* ]] || fail "gRPC is not on its exposed port"

# The image shares this machine's network here, so it listens on loopback only.
as_image=("$(command -v chroot)" "--userspec=$user" "$root" env -i "${variables[@]}" PRIMD_HOST=127.0.0.1)
"${as_image[@]}" sh -c '! command -v cc && ! command -v gcc && ! command -v clang' ||
    fail "the image holds a compiler"
[ ! -s "$root/run/secrets/pip_cert" ] || fail "the image holds the build secret"

# As `docker run --read-only`: process 1 of its own namespace, and only the volume is writable.
cp -a "$root$volume" "$work/volume"
start() {
    unshare --mount --pid --fork --kill-child bash -euc '
        root=$1
        mount --bind "$root" "$root"
        mount -o remount,bind,ro "$root"
        mount --bind "$2" "$root$3"
        mount -t proc proc "$root/proc"
        exec "${@:4}"' - "$root" "$work/volume" "$volume" \
        "${as_image[@]}" PRIMD_PORT=0 PRIMD_GRPC_PORT=0 "$@" "${entrypoint[@]}" >"$work/log" 2>&1 &
    sandbox=$!
    for _ in $(seq 600); do
        port=$(sed -n 's|^primd is ready at https\?://127.0.0.1:\([0-9]*\).*|\1|p' "$work/log")
        if [ -n "$port" ] || ! kill -0 "$sandbox" 2>/dev/null; then break; fi
        sleep 0.2
    done
    [ -n "$port" ] || fail "the server did not start: $(cat "$work/log")"
    server=$(grep -ls "^PPid:[[:space:]]*$sandbox$" /proc/[0-9]*/status | cut -d/ -f3 || true)
}
stop() {
    kill -TERM "$server"
    timeout 20 tail --pid "$server" -f /dev/null || fail "SIGTERM did not stop the server"
    status=0
    wait "$sandbox" || status=$?
    sandbox=
    [ "$status" = 0 ] || fail "the server ended with status $status: $(cat "$work/log")"
}
start
[ "$(awk '/^Uid:/ {print $2}' "/proc/$server/status")" = "${user%:*}" ] || fail "it does not run as $user"
grep -q '^[^ ]* / [^ ]* ro[, ]' "/proc/$server/mounts" || fail "the root is not read-only"

post() {
    curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60 \
        --json "$2" "http://127.0.0.1:$port$1"
}
reply=$(post /v1/execute '{
    "primitive": {"kind": "matmul", "post_ops": [{"kind": "eltwise", "alg": "relu"}]},
    "inputs": [{"name": "src", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]},
               {"name": "weights", "datatype": "FP32", "shape": [2, 2], "data": [1, 5, 2, -3]}]}') ||
    fail "the request failed: $reply"
jq -e '.outputs[0].data | flatten == [5, 0, 11, 3]' <<<"$reply" >/dev/null || fail "wrong answer: $reply"
id=$(post /v1/primitives '{"kind": "softmax", "src": [2, 8]}' | jq -r .id)
compgen -G "$work/volume/*/$id*" >/dev/null || fail "the primitive $id is not on the volume"
if grep -q libgomp "/proc/$server/maps"; then fail "the server loads OpenMP, which a base image may lack"; fi
echo "serves as $user from a read-only root, and stores on its volume"

# The reply's bytes are `ready: true`.
"${as_image[@]}" python3 -c '
import grpc, sys
call = grpc.insecure_channel(sys.argv[1]).unary_unary("/inference.GRPCInferenceService/ServerReady")
sys.exit(call(b"", timeout=20) != bytes([8, 1]))' "$(sed -n 's/^primd serves gRPC at //p' "$work/log")" ||
    fail "gRPC does not answer: $(cat "$work/log")"
echo "answers over gRPC"

"${as_image[@]}" "PRIMD_PORT=$port" "${health[@]}" || fail "the health check fails on a ready server"
stop
if "${as_image[@]}" "PRIMD_PORT=$port" "${health[@]}" 2>/dev/null; then
    fail "the health check passes on a stopped server"
fi
echo "stops on SIGTERM; the health check passes before and fails after"

openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=primd.example \
    -keyout "$root/opt/key.pem" -out "$root/opt/cert.pem" 2>"$work/log" || fail "$(cat "$work/log")"
chown "$user" "$root/opt/key.pem"
tls=(PRIMD_TLS_CERT=/opt/cert.pem PRIMD_TLS_KEY=/opt/key.pem)
start "${tls[@]}"
"${as_image[@]}" "PRIMD_PORT=$port" "${tls[@]}" "${health[@]}" || fail "the health check fails with TLS"
stop
echo "the health check passes with TLS"
