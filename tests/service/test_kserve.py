"""The ServingRuntime's container as KServe would start it, and KServe's own clients."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.onnx_models import B, W, X, dense, saved
from tests.peers import require_peer
from tests.servers import ROOT
from tests.service.pods import KNATIVE, RUNTIME, SECRET, STANDARD, pod
from tests.waiting import eventually

pytestmark = pytest.mark.system

KSERVE = ROOT / ".peers" / "kserve" / "bin" / "python"


@pytest.fixture(scope="module")
def kserve():
    require_peer(
        KSERVE.exists(), "KServe's package is not installed; try scripts/install-kserve.sh"
    )
    return KSERVE


def put(folder, path, w=W, **options):
    target = folder / "models" / path
    target.parent.mkdir(parents=True, exist_ok=True)
    return saved(dense(w), target, **options)


ALL_PASS = {"startup": True, "liveness": True, "readiness": True}


@pytest.fixture(scope="module")
def standard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod")
    put(folder, "model.onnx")
    with pod(folder, STANDARD) as running:
        yield running


def test_a_lone_file_is_served_under_the_services_name(standard):
    assert standard.probes() == ALL_PASS
    standard.check("dense")


def test_the_pod_is_not_root_and_can_write_only_to_its_volumes(standard):
    process = Path("/proc", str(standard.pid))
    assert (process / "uid_map").read_text().split()[0] == "10001"
    assert re.search(r"^CapEff:\s+0+$", (process / "status").read_text(), re.M)
    mounts = {x[4]: x[5] for x in map(str.split, (process / "mountinfo").read_text().splitlines())}
    writable = {path for path, options in mounts.items() if options.startswith("rw")}
    assert {"/", "/mnt/models"} <= mounts.keys()
    assert {path for path in writable if not path.startswith("/dev")} == {
        x["mountPath"] for x in standard.container["volumeMounts"]
    }


def test_the_metrics_are_where_the_annotations_say(standard):
    notes = yaml.safe_load(RUNTIME.read_text())["spec"]["annotations"]
    port, path = (notes[f"prometheus.kserve.io/{name}"] for name in ("port", "path"))
    standard.check("dense")
    owner = {"authorization": f"Bearer {SECRET['api-key']}"}
    reply = standard.http.get(f"http://{standard.host}:{port}{path}", headers=owner)
    assert re.search(r'^primd_model_requests_total{.*model="dense"', reply.text, re.M)


def test_a_download_with_other_files_starts_with_an_empty_cache(tmp_path):
    put(tmp_path, "exported.onnx", location="exported.onnx.data")
    (tmp_path / "models/README.md").write_text("A model.")
    (tmp_path / "models/config.json").write_text("{}")
    (tmp_path / "models/.cache/huggingface").mkdir(parents=True)
    with pod(tmp_path, KNATIVE) as running:
        assert running.probes() == ALL_PASS
        running.check("dense")


def test_versions_are_served_under_the_services_name(tmp_path):
    put(tmp_path, "1/model.onnx")
    put(tmp_path, "2/model.onnx", -W)
    with pod(tmp_path, STANDARD) as running:
        assert running.probes() == ALL_PASS
        running.check("dense", -W)
        running.check("dense/versions/2", -W)


def test_tritons_layout_on_a_volume_keeps_its_names(tmp_path):
    put(tmp_path, "first/1/model.onnx")
    put(tmp_path, "second/3/model.onnx", -W)
    config = 'name: "second"\nplatform: "onnxruntime_onnx"\nmax_batch_size: 8\n'
    (tmp_path / "models/second/config.pbtxt").write_text(config)
    (tmp_path / "models/lost+found").mkdir(mode=0)  # at the top of a disk, and only root's
    with pod(tmp_path, STANDARD) as running:
        assert running.probes() == ALL_PASS
        running.check("first")
        running.check("second", -W)
        assert running.http.get("/v2/models/dense").status_code == 404
    (tmp_path / "models/lost+found").rmdir()


def test_a_broken_model_is_alive_but_not_ready_until_it_is_mended(tmp_path):
    file = put(tmp_path, "model.onnx")
    whole = file.rename(tmp_path / "whole")
    file.write_bytes(whole.read_bytes()[:100])
    with pod(tmp_path, STANDARD) as running:
        assert running.probes() == ALL_PASS | {"readiness": False}
        whole.replace(file)
        eventually(lambda: running.passes("readinessProbe"), seconds=120)
        running.check("dense")


@pytest.mark.parametrize(
    ("transport", "refusals"),
    [("rest", [404, 422, 401]), ("grpc", ["NOT_FOUND", "INVALID_ARGUMENT", "UNAUTHENTICATED"])],
)
def test_kserves_own_clients(kserve, standard, transport, refusals):
    address = {
        "rest": f"http://{standard.host}:{standard.port('http')}",
        "grpc": f"{standard.host}:{standard.port('grpc')}",
    }[transport]
    script = Path(__file__).with_name("kserve_client.py")
    done = subprocess.run(
        [kserve, "-I", script, transport, address, SECRET["inference-key"]],
        input=json.dumps(X.tolist()),
        env={k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert [found[x] for x in ("live", "ready", "model_ready")] == [True] * 3
    for reply in found["replies"]:
        assert isinstance(reply, dict), reply
        assert (reply["id"], reply["model"]) == ("call-1", "dense")
        np.testing.assert_allclose(reply["outputs"]["y"], X @ W + B, atol=1e-4)
    assert [found[x] for x in ("absent_model", "wrong_shape", "wrong_key")] == refusals


MISTAKES = [
    (RUNTIME, "protocolVersions:", "protocolVersion:", "'protocolVersion' was unexpected"),
    (RUNTIME, "readOnlyRootFilesystem", "readonlyRootFilesystem", "was unexpected"),
    (RUNTIME, "autoSelect: false", 'autoSelect: "no"', "is not of type 'boolean'"),
    (RUNTIME, 'port: "8080"', "port: 8080", "is not of type 'string'"),
    (RUNTIME, "periodSeconds: 5", "periodSeconds: 5s", "is not of type"),
    (RUNTIME, "/v1alpha1", "/v1beta1", "unknown kind"),
    (RUNTIME, "name: kserve-container", "name: primd", "no container is named"),
    (RUNTIME, "{{.Name}}", "{{.name}}", "unknown placeholder"),
    (RUNTIME, "- name: primd-data", "- name: data", "both declared and mounted"),
    (STANDARD, "storageUri", "storageURI", "'storageURI' was unexpected"),
    (STANDARD, "secretKeyRef", "secretRef", "'secretRef' was unexpected"),
    (STANDARD, "minReplicas: 2", 'minReplicas: "2"', "is not of type 'integer'"),
    (STANDARD, "minReplicas: 2", "minReplicas: 9", "above maxReplicas"),
    (STANDARD, "modelFormat: {name: onnx}", "", "'modelFormat' is a required property"),
    (STANDARD, "{name: onnx}", "{name: sklearn}", "lacks the format"),
    (STANDARD, "protocolVersion: v2", "protocolVersion: v1", "lacks the protocol"),
    (STANDARD, "runtime: primd", "runtime: prmd", "no valid runtime"),
    (STANDARD, "Mode: Standard", "Mode: standard", "unknown deploymentMode"),
    (STANDARD, "Mode: Standard", "Mode: Knative", "Knative refuses lifecycle"),
    (KNATIVE, "name: http1", "name: http", "Knative allows one port"),
    (KNATIVE, "scaleMetric: concurrency", "scaleMetric: cpu", "cannot scale on cpu"),
]


def test_the_check_of_the_manifests_finds_each_mistake(kserve, tmp_path):
    paths = [tmp_path / f"{index}.yaml" for index in range(len(MISTAKES))]
    for path, (manifest, right, wrong, _) in zip(paths, MISTAKES, strict=True):
        path.write_text(manifest.read_text().replace(right, wrong))
    done = subprocess.run(
        [kserve, ROOT / "scripts/check_kserve.py", RUNTIME, STANDARD, KNATIVE, *paths],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and str(ROOT / "docker") not in done.stdout, done
    for path, (*_, fault) in zip(paths, MISTAKES, strict=True):
        assert re.search(f"^{re.escape(str(path))}: .*{fault}", done.stdout, re.M), (fault, done)
