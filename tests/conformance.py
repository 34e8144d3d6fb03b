"""ONNX's own operator tests: `make conformance`. Each must pass, or be refused by name.

A test runs as it is written. One that passes runs again with its inputs as initializers, and again
with every dim free, after a call at other sizes whose trace it may then use.
`--write` renews docs/operators.md, which otherwise must be as this would write it.
"""

import multiprocessing
import re
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
from onnx import defs, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import primd
from primd.engine.importers.onnx.operators import LOWERINGS
from primd.engine.importers.onnx.support import LAST_OPSET
from primd.schemas.wire import DATATYPE_OF
from tests.servers import ROOT, local_client

TABLE = ROOT / "docs" / "operators.md"
BF16_RTOL = 2**-6  # as ONNX's own runner has it


def as_arrays(values):
    """None unless the wire can carry them all."""
    values = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
    fits = all(isinstance(x, np.ndarray | np.generic) and x.dtype in DATATYPE_OF for x in values)
    return list(map(np.asarray, values)) if fits else None


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    return [x for x in every if all(as_arrays(side) is not None for side in x.data_sets[0])]


@cache
def client():
    return local_client(primd.Client, in_process=True, verbose="none")


def as_written(model, inputs):
    return [inputs]


def with_initializers(model, inputs):
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in inputs.items())
    return [{}]


def with_free_dims(model, inputs):
    """Integers often decide shapes, and short vectors are often parameters, so they stay."""
    other = dict(inputs)
    for info in model.graph.input:
        x = inputs[info.name]
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
        if x.dtype.kind not in "iu" and x.ndim > 1:
            other[info.name] = np.resize(x, [2 * n if n > 1 else n for n in x.shape])
    return [other, inputs]


def check(case, variant):
    inputs, expected = map(as_arrays, case.data_sets[0])
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    names = [info.name for info in model.graph.input]
    *before, last = variant(model, dict(zip(names, inputs, strict=False)))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        loaded = client().load("case", file.name)
    try:
        for other in before:
            with suppress(primd.Error):
                loaded(other)
        result = loaded(last)
    finally:
        loaded.delete()
    for info, wanted in zip(model.graph.output, expected, strict=True):
        found = result[info.name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted)
        else:
            rtol = BF16_RTOL if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(found.astype("f8"), wanted.astype("f8"), rtol, case.atol)


def outcome(index):
    """ "passed", "refused", or else what went wrong."""
    for variant in (as_written, with_initializers, with_free_dims):
        try:
            check(cases()[index], variant)
        except Exception as error:
            is_named = getattr(error, "code", "") == "unsupported" and "primd lacks" in str(error)
            if is_named and variant is as_written:
                return "refused"
            return (
                f"{variant.__name__}: {type(error).__name__}: {' '.join(str(error).split()):.300}"
            )
    return "passed"


def limits_of(name):
    """What the lowering leaves out of the operator's newest form."""
    lowering, schema = LOWERINGS[name], defs.get_schema(name, LAST_OPSET)
    limits = [f"no `{x}`" for x in sorted(schema.attributes) if x not in lowering.attributes]
    limits += [
        f"`{attribute}` is {', '.join(map(str, values))}"
        for attribute, values in sorted(lowering.attributes.items())
        if values and attribute != "auto_pad"
    ]
    return "; ".join(limits + ["one output"] * (lowering.most_outputs == 1))


def table(outcomes):
    counts = defaultdict(Counter)
    for case, found in zip(cases(), outcomes, strict=True):
        if len(nodes := case.model.graph.node) == 1 and "expanded" not in case.name:
            counts[nodes[0].op_type][found] += 1
    rows, lacking = [], []
    for name in sorted({x.name for x in defs.get_all_schemas() if not x.domain}):
        passed, total = counts[name]["passed"], counts[name].total()
        if name in LOWERINGS or passed:
            limits = limits_of(name) if name in LOWERINGS else "ONNX's function body"
            rows.append(f"| {name} | {f'{passed} of {total}' if total else ''} | {limits} |")
        else:
            lacking.append(name)
    return "\n".join(
        [
            f"Of the {len(outcomes):,} tests in onnx {onnx.__version__} whose tensors primd's "
            f"dtypes can hold, {outcomes.count('passed'):,} pass, and the rest are refused.",
            "",
            "| operator | its tests passed | notes |",
            "|---|---|---|",
            *rows,
            "",
            f"primd lacks {', '.join(lacking)}.",
            "",
        ]
    )


def main():
    count = len(cases())
    with multiprocessing.get_context("fork").Pool(2) as pool:
        outcomes = pool.map(outcome, range(count), chunksize=16)
    failures = [
        f"{case.name}, {found}"
        for case, found in zip(cases(), outcomes, strict=True)
        if found not in ("passed", "refused")
    ]
    print(f"{outcomes.count('passed')} passed, {outcomes.count('refused')} refused, of {count}")
    page = TABLE.read_text()
    renewed = re.split(r"(?m)^Of the ", page)[0] + table(outcomes)
    if "--write" in sys.argv:
        TABLE.write_text(renewed)
    elif renewed != page:
        failures.append("docs/operators.md is out of date; run make conformance ARGS=--write")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
