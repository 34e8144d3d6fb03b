"""A graph's state: it means what feeding outputs back would, and an update costs only its part."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primd
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import InvalidArgument
from tests.graphs import creation, notes

ROWS = 40


def row_view(row):
    return {"dims": [ROWS, 20], "view": {"dims": [1, 20], "offsets": [row, 0]}}


SUM = [{"kind": "sum"}]
UPDATES = {
    "scatter": lambda g, s, x, at: g.step("scatter", src=s, indices=at, updates=x),
    "scatter of its own row": lambda g, s, x, at: g.step(
        "scatter", src=s, indices=at, updates=s[1:2]
    ),
    "view": lambda g, s, x, at: g.step("reorder", {"dst.in": s}, src=x, dst=row_view(1)).read(
        [ROWS, 20]
    ),
    "sum": lambda g, s, x, at: g.step(
        "reorder", {"dst.in": s}, src=x, dst=row_view(2), post_ops=SUM
    ).read([ROWS, 20]),
    "scatter add": lambda g, s, x, at: g.step("scatter", alg="add", src=s, indices=at, updates=x),
    "no addend": lambda g, s, x, at: g.step("reorder", src=x, dst=row_view(0)).read([ROWS, 20]),
    "all": lambda g, s, x, at: s * 0.5 + x,
    "reversed": lambda g, s, x, at: s[::-1],
    "same": lambda g, s, x, at: s,
}
READS = [
    *(lambda s: s[1:3] * 1, lambda s: s.sum(0), lambda s: s),
    lambda s: UPDATES["sum"](s._graph, s, np.ones((1, 20), "f4"), None),
]


def graph(rows=ROWS):
    g = primd.Graph()
    return g, g.input("s", [rows, 20]), g.input("x", [1, 20]), g.input("at", [1, 1], dtype="s32")


@given(data=st.data())
def test_a_sequence_is_outputs_fed_back(engine, data):
    g, first, x, at = graph()
    second = g.input("t", [ROWS, 20])
    values = [first]
    for name in data.draw(st.lists(st.sampled_from(list(UPDATES)), min_size=1, max_size=3)):
        values.append(UPDATES[name](g, values[-1], x, at))
    other = data.draw(st.sampled_from([second, second, *values]))
    read = data.draw(st.sampled_from(READS))(data.draw(st.sampled_from([*values, second])))
    options = {"fuse": data.draw(st.booleans())}
    stateless = creation(engine, g.spec(y=read, s2=values[-1], t2=other) | options).primitive
    g.keep(first, values[-1])
    g.keep(second, other)
    stateful = creation(engine, g.spec(y=read) | options).primitive
    state, fed = stateful.new_state(), {name: np.zeros((ROWS, 20), "f4") for name in "st"}
    for step in range(4):
        inputs = sample_inputs(stateful.problem, step) | {"at": np.int32([[step % 3]])}
        wanted = stateless.execute(inputs | fed).outputs
        fed = {"s": wanted["s2"], "t": wanted["t2"]}
        found = stateful.execute(inputs, state).outputs | state.arrays
        for name, array in {"y": wanted["y"], **fed}.items():
            np.testing.assert_allclose(found[name].ravel(), array.ravel(), 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("update", ["scatter", "view", "sum"])
def test_a_part_is_updated_in_place(engine, update, fuse):
    g, s, x, at = graph()
    following = UPDATES[update](g, s, x, at)
    g.keep(s, following)
    primitive = creation(engine, g.spec(y=x * 2) | {"fuse": fuse}).primitive
    assert "updates a state in place" in notes(primitive)
    state = primitive.new_state()
    before = state.arrays["s"]
    primitive.execute(sample_inputs(primitive.problem), state)
    assert state.arrays["s"] is before and before.any(1).sum() == 1


def test_a_later_sum_reads_all_of_the_state_as_it_was(engine):
    g, s, x, at = graph()
    g.keep(s, UPDATES["scatter"](g, s, x, at))
    primitive = creation(engine, g.spec(y=UPDATES["sum"](g, s, x, at))).primitive
    state, inputs = primitive.new_state(), {"x": np.ones((1, 20), "f4"), "at": np.int32([[39]])}
    totals = [primitive.execute(inputs, state).outputs["y"].sum(1) for _ in range(2)]
    assert [np.flatnonzero(x).tolist() for x in totals] == [[2], [2, 39]]


def test_an_append_costs_the_same_in_any_cache(engine):
    costs = []
    for rows in (100, 100_000):
        g, s, x, at = graph(rows)
        g.keep(s, following := UPDATES["scatter"](g, s, x, at))
        primitive = creation(engine, g.spec(y=following[:2] + s[:2])).primitive
        costs.append((primitive.nanoseconds, primitive.memory))
    assert costs[0] == costs[1]


@pytest.mark.parametrize(
    ("state", "inputs", "message"),
    [
        ({"q": "y"}, {"s": [2]}, "no declared input"),
        ({"s": "z"}, {"s": [2]}, "there is no value 'z'"),
        ({"s": "x"}, {"s": [2], "x": [3]}, "make them alike"),
        ({"s": "x"}, {"s": [2], "x": {"dims": [2], "dtype": "f16"}}, "make them alike"),
        ({"s": "x"}, {"s": [2, 2], "x": {"dims": [2, 2], "tag": "ba"}}, "make them alike"),
        ({"s": "x"}, {"s": [1, 2, 2], "x": {"dims": [2, 2], "tag": "ba"}}, "make them alike"),
        ({"s": "y"}, {"s": {"dims": [4], "strides": [0]}}, "make them alike"),
        ({"s": "y"}, {"s": ["past"]}, "gives the size of past"),
    ],
)
def test_refusals(state, inputs, message):
    steps = [{"kind": "reorder", "args": {"src": "s", "dst": "y"}}]
    with pytest.raises(InvalidArgument, match=message):
        describe(
            {"kind": "graph", "inputs": inputs, "state": state, "steps": steps, "outputs": ["y"]}
        )
