"""A model with state, and its calls as JSON."""

import primd


def counter(rows=8):
    """Adds x to a total, and writes it into a log at the index `at`."""
    g = primd.Graph()
    x, total, log = g.input("x", [1]), g.input("total", [1]), g.input("log", [rows])
    g.keep(total, new := total + x)
    filled = g.step("scatter", src=log, indices=g.input("at", [1], dtype="s32"), updates=x)
    g.keep(log, filled)
    return g.spec(y=new, first=filled[:3])


def message(x, at=0, **parameters):
    inputs = [{"name": "x", "data": [x]}] + [{"name": "at", "data": [at]}] * (at is not None)
    return {
        "inputs": inputs,
        "parameters": {f"sequence_{name}": y for name, y in parameters.items()},
    }


def outcome(reply):
    return reply.json()["outputs"][0]["data"][0] if reply.is_success else reply.status_code
