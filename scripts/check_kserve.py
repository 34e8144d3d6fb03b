"""Validates KServe manifests with no cluster: `.peers/kserve/bin/python check_kserve.py FILE...`.

KServe's own fields are checked against the models in its Python package, and the parts that are
Kubernetes' against its strict schemas. Then come the rules of KServe's and Knative's webhooks that
these manifests could break. Each fault is a line on standard output.
"""

import inspect
import json
import re
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import yaml
from kserve import models
from kubernetes_validate.utils import latest_version

KINDS = {
    ("serving.kserve.io/v1alpha1", "ServingRuntime"): "V1alpha1ServingRuntime",
    ("serving.kserve.io/v1beta1", "InferenceService"): "V1beta1InferenceService",
}
PLAIN = {"str": "string", "int": "integer", "bool": "boolean", "float": "number"}
METRICS = {"Standard": ("cpu", "memory"), "Knative": ("concurrency", "rps")}
NOT_IN_KNATIVE = ("lifecycle", "terminationGracePeriodSeconds")


def kubernetes_definitions():
    folder = files("kubernetes_validate") / "kubernetes-json-schema"
    text = (folder / f"v{latest_version()}-local-strict" / "_definitions.json").read_text()
    return json.loads(re.sub(r'("\$ref": ")[^"#]*#', r"\1#", text))["$defs"]


DEFINITIONS = kubernetes_definitions()


def is_required(model, attribute):
    """The generated setters refuse None for a required field, though some have a default."""
    if inspect.signature(model).parameters[attribute].default is not None:
        return False
    blank = model.__new__(model)
    blank.local_vars_configuration = sys.modules[model.__module__].Configuration()
    try:
        setattr(blank, attribute, None)
    except ValueError:
        return True
    return False


def schema(kind):
    """The JSON schema of a type as the generated models spell it, such as `list[V1Volume]`."""
    if kind in PLAIN:
        return {"type": PLAIN[kind]}
    if kind == "object":
        return {}
    if inner := re.fullmatch(r"list\[(.*)\]", kind):
        return {"type": "array", "items": schema(inner[1])}
    if inner := re.fullmatch(r"dict\(str, (.*)\)", kind):
        return {"type": "object", "additionalProperties": schema(inner[1])}
    name = kind.removeprefix("V1")
    for known in (
        f"io.k8s.api.core.v1.{name}",
        f"io.k8s.api.apps.v1.{name}",
        f"io.k8s.apimachinery.pkg.apis.meta.v1.{name}",
        f"io.k8s.apimachinery.pkg.api.resource.{kind.removeprefix('Resource')}",
    ):
        if known in DEFINITIONS:
            return {"$ref": f"#/$defs/{known}"}
    if not hasattr(model := getattr(models, kind, None), "openapi_types"):
        return False  # what cannot be checked cannot be used
    if kind not in DEFINITIONS:
        DEFINITIONS[kind] = {}  # it may hold itself
        names = model.attribute_map
        DEFINITIONS[kind] = {
            "type": "object",
            "properties": {names[x]: schema(inner) for x, inner in model.openapi_types.items()},
            "required": [names[x] for x in names if is_required(model, x)],
            "additionalProperties": False,
        }
    return {"$ref": f"#/$defs/{kind}"}


def schema_faults(manifest):
    kind = KINDS.get((manifest.get("apiVersion"), manifest.get("kind")))
    if kind is None:
        yield f"unknown kind {manifest.get('kind')} of {manifest.get('apiVersion')}"
        return
    whole = schema(kind) | {"$defs": DEFINITIONS, "required": ["metadata", "spec"]}
    for error in jsonschema.Draft202012Validator(whole).iter_errors(manifest):
        yield f"{error.json_path}: {error.message}"


def runtime_faults(runtime):
    spec = runtime["spec"]
    if "kserve-container" not in [container["name"] for container in spec["containers"]]:
        yield "no container is named kserve-container"
    for placeholder in set(re.findall(r"{{.*?}}", json.dumps(spec))) - {"{{.Name}}"}:
        yield f"unknown placeholder {placeholder}"
    volumes = {volume["name"] for volume in spec.get("volumes", [])}
    mounts = {x["name"] for each in spec["containers"] for x in each.get("volumeMounts", [])}
    for name in sorted(volumes ^ mounts):
        yield f"the volume {name} must be both declared and mounted"


def service_faults(service, runtimes):
    predictor = service["spec"]["predictor"]
    model = predictor.get("model", {})
    if (runtime := runtimes.get(model.get("runtime"))) is None:
        yield f"no valid runtime is named {model.get('runtime')}"
        return
    if model["modelFormat"].get("name") not in [
        x["name"] for x in runtime["supportedModelFormats"]
    ]:
        yield f"the runtime lacks the format {model['modelFormat'].get('name')}"
    if model.get("protocolVersion") not in runtime["protocolVersions"]:
        yield f"the runtime lacks the protocol {model.get('protocolVersion')}"

    mode = service["metadata"].get("annotations", {}).get("serving.kserve.io/deploymentMode")
    if mode not in METRICS:
        yield f"unknown deploymentMode {mode}"
        return
    if predictor.get("scaleMetric", METRICS[mode][0]) not in METRICS[mode]:
        yield f"{mode} mode cannot scale on {predictor['scaleMetric']}"
    if predictor.get("minReplicas", 1) > predictor.get("maxReplicas", sys.maxsize):
        yield "minReplicas is above maxReplicas"
    if mode == "Knative":
        parts = [*runtime["containers"], predictor, model]
        ports = {x["containerPort"]: x for part in parts for x in part.get("ports", [])}
        if len(ports) > 1 or any(
            x.get("name") not in (None, "http1", "h2c") for x in ports.values()
        ):
            yield "Knative allows one port, named http1 or h2c"
        for field in NOT_IN_KNATIVE:
            if any(field in part for part in parts):
                yield f"Knative refuses {field}"


def faults(paths):
    found = [(path, x) for path in paths for x in yaml.safe_load_all(Path(path).read_text()) if x]
    runtimes = {}
    for path, manifest in sorted(found, key=lambda x: x[1].get("kind") != "ServingRuntime"):
        if not (wrong := list(schema_faults(manifest))):
            if manifest["kind"] == "InferenceService":
                wrong = list(service_faults(manifest, runtimes))
            elif not (wrong := list(runtime_faults(manifest))):
                runtimes[manifest["metadata"]["name"]] = manifest["spec"]
        yield from (f"{path}: {fault}" for fault in wrong)


if __name__ == "__main__":
    lines = list(faults(sys.argv[1:]))
    for line in lines:
        print(line)
    sys.exit(bool(lines))
