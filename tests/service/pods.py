"""Starts the ServingRuntime's container as KServe would, under bubblewrap."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import yaml

from tests.onnx_models import B, W, X
from tests.peers import require_peer
from tests.servers import CACHE_DIR, PRIMD, ROOT, environment

RUNTIME, STANDARD, KNATIVE = (
    ROOT / "docker" / f"kserve-{name}.yaml" for name in ("runtime", "service", "knative")
)
SECRET = {"api-key": "for-owners", "inference-key": "for-callers"}
# What Kubernetes sets for Services named primd and primd-grpc, unless service links are off.
LINKS = {"PRIMD_PORT": "tcp://127.0.0.1:1", "PRIMD_GRPC_PORT": "tcp://127.0.0.1:2"}


def merged(service):
    """The runtime's container under the service's: its args follow, and its env wins by name."""
    text = RUNTIME.read_text().replace("{{.Name}}", service["metadata"]["name"])
    (base,) = yaml.safe_load(text)["spec"]["containers"]
    model = service["spec"]["predictor"]["model"]
    return base | model | {x: base[x] + model.get(x, []) for x in ("args", "env")}


def variables(container):
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert 'ENTRYPOINT ["primd"]' in dockerfile and "command" not in container
    image = dict(re.findall(r"^ +(PRIMD_\w+)=(\S+)", dockerfile, re.M))
    own = {
        x["name"]: x["value"] if "value" in x else SECRET[x["valueFrom"]["secretKeyRef"]["key"]]
        for x in container["env"]
    }
    inherited = {k: v for k, v in environment().items() if not k.startswith("PRIMD_")}
    return inherited | image | LINKS | own


def sandbox(container, mounts, models):
    """Bubblewrap's arguments for this machine's files, read-only, with the pod's mounts."""
    context = container["securityContext"]
    assert context["readOnlyRootFilesystem"] and context["runAsUser"] != 0
    command = ["bwrap", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--uid", str(context["runAsUser"]), "--gid", str(context["runAsGroup"])]
    for entry in Path("/").iterdir():
        if entry.is_symlink():
            command += ["--symlink", os.readlink(entry), entry]
        elif entry.name not in ("dev", "mnt", "var"):
            command += ["--ro-bind-try", entry, entry]
    # Python and this checkout may be under a folder that was left out.
    for folder in (ROOT, sys.prefix, sys.base_prefix):
        command += ["--ro-bind", folder, folder]
    for path, folder in mounts.items():
        command += ["--bind", folder, path]
    return [*command, "--ro-bind", models, "/mnt/models", "--dev", "/dev", "--remount-ro", "/"]


class Pod:
    def __init__(self, container, host, pid, http):
        self.container, self.host, self.pid, self.http = container, host, pid, http

    def passes(self, probe):
        """As the kubelet asks: with no key."""
        probe = self.container[probe]
        if get := probe.get("httpGet"):
            url = f"http://{self.host}:{get['port']}{get['path']}"
            return httpx.get(url, timeout=probe["timeoutSeconds"], trust_env=False).is_success
        socket.create_connection((self.host, probe["tcpSocket"]["port"]), 5).close()
        return True

    def probes(self):
        return {x: self.passes(f"{x}Probe") for x in ("startup", "liveness", "readiness")}

    def port(self, name):
        return next(x["containerPort"] for x in self.container["ports"] if x["name"] == name)

    def check(self, model, w=W):
        tensor = {"name": "x", "shape": X.shape, "datatype": "FP32", "data": X.ravel().tolist()}
        reply = self.http.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]})
        assert reply.is_success, reply.text
        (y,) = reply.json()["outputs"]
        np.testing.assert_allclose(np.reshape(y["data"], y["shape"]), X @ w + B, atol=1e-4)


@contextmanager
def pod(folder, manifest):
    """It serves `folder/models`. Afterwards, SIGTERM must stop it cleanly."""
    require_peer(
        shutil.which("bwrap"), "bubblewrap is not installed; try `apt-get install bubblewrap`"
    )
    container = merged(yaml.safe_load(manifest.read_text()))
    # Like a pod, it has an address of its own, so the manifest's ports are free. It is on loopback.
    host = "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))
    settings = variables(container) | {"PRIMD_HOST": host}
    mounts = {x["mountPath"]: folder / x["name"] for x in container["volumeMounts"]}
    mounts[settings["PRIMD_CACHE_DIR"]] = CACHE_DIR if manifest == STANDARD else folder / "empty"
    assert len(mounts) == len(container["volumeMounts"])
    for source in mounts.values():
        source.mkdir(parents=True, exist_ok=True)

    log, info = folder / "log", folder / "info"
    with log.open("w") as out, info.open("w") as described:
        command = [*sandbox(container, mounts, folder / "models"), "--info-fd", described.fileno()]
        process = subprocess.Popen(
            [*map(str, command), *PRIMD, *container["args"]],
            cwd=ROOT,
            env=settings,
            stdout=out,
            stderr=out,
            pass_fds=[described.fileno()],
        )
    try:
        startup = container["startupProbe"]
        deadline = time.monotonic() + startup["periodSeconds"] * startup["failureThreshold"]
        while "primd is ready at" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        pid = json.loads(info.read_text())["child-pid"]
        with httpx.Client(
            base_url=f"http://{host}:{container['ports'][0]['containerPort']}",
            headers={"authorization": f"Bearer {SECRET['inference-key']}"},
            timeout=120,
            trust_env=False,
        ) as http:
            yield Pod(container, host, pid, http)
        os.kill(pid, signal.SIGTERM)
        assert process.wait(25) == 0 and "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()
