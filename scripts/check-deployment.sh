#!/usr/bin/env bash
# Validates the files in docker/, or in the folder given, with no Docker engine or cluster.
# Needs micromamba, and root on Debian if HAProxy is not installed.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=${1:-$root/docker}
compose=$root/.peers/compose
kserve=$root/.peers/kserve
PATH=$PATH:/usr/sbin

if ! command -v haproxy >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends haproxy >/dev/null
fi
if [ ! -x "$compose/bin/docker-compose" ]; then
    micromamba create --quiet --yes --prefix "$compose" -c conda-forge docker-compose
fi
"$root/scripts/install-kserve.sh"

"$compose/bin/docker-compose" --file "$folder/compose.yaml" config --quiet
echo "compose.yaml is valid"

# -dW makes a warning an error.
LISTEN=127.0.0.1:8000 REPLICAS=primd:8000 NAMESERVER=127.0.0.1:53 \
    haproxy -c -dW -f "$folder/haproxy.cfg" >/dev/null
echo "haproxy.cfg is valid"

"$kserve/bin/kubernetes-validate" --strict "$folder/kubernetes.yaml"
echo "kubernetes.yaml is valid"

"$kserve/bin/python" "$root/scripts/check_kserve.py" "$folder"/kserve-*.yaml
echo "kserve-*.yaml are valid"
