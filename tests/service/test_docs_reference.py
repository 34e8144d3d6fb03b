"""The manual's signatures, settings, format tags and links match the code."""

import inspect
import json
import re
from collections.abc import Mapping

import numpy as np
import pytest

import primd
from benchmarks import chart
from primd.engine.layout.tags import parse_tag
from primd.service.settings import Settings
from tests.service.manual import FENCED, PAGES, ROOT, section

pytestmark = pytest.mark.system

REFERENCE = "docs/python-reference.md"
ASYNC = [name for name in primd.__all__ if name.startswith("Async")]
MADE_BY_CALLERS = ("Client", "Error", "Graph")


def signature(name, function):
    """As the reference writes it: with defaults and the result's type, and no other types."""
    real = inspect.signature(function)
    parameters = [x.replace(annotation=x.empty) for x in real.parameters.values()]
    text = str(inspect.Signature([x for x in parameters if x.name != "self"]))
    text = name + text.replace("mappingproxy({})", "{}").replace("'", '"')
    if inspect.isclass(function):
        return text
    result = re.sub(r"\w+\.|'", "", inspect.formatannotation(real.return_annotation))
    return f"{text} -> {result.replace('dict[str, Any]', 'dict')}"


def members(instance):
    """Its attributes' names and its methods' signatures, apart from those that Python gives it."""
    kind, inherited = type(instance), {*dir(Mapping), *dir(Exception)}
    names = [x for x in dir(instance) if x not in inherited and (x[0] != "_" or x == "__call__")]
    return {
        signature(x, getattr(kind, x)) if inspect.isfunction(getattr(kind, x, None)) else x
        for x in names
    }


@pytest.fixture(scope="module")
def instances(client):
    """One of each class, since a class alone does not show its attributes."""
    graph, spec = primd.Graph(), {"kind": "eltwise", "alg": "relu", "src": [1]}
    primitive, model = client.create(spec), client.load("documented", spec)
    found = [client, primitive, model, model.sequence(), primitive(src=[1]), primd.Error("")]
    found += [graph, graph.input("x", [1]), primd.StoredTensor("", "FP32", ())]
    yield {type(x).__name__: x for x in found}
    model.delete()


@pytest.mark.parametrize("name", [name for name in primd.__all__ if name not in ASYNC])
def test_the_reference_has_each_member_and_its_signature(instances, name):
    text = section(REFERENCE, name)
    rows = re.findall(
        r"^\| `([^`]+)` \|", re.sub(r"\| option \|.*?\n\n", "", text, flags=re.S), re.M
    )
    assert sorted(rows) == sorted(members(instances[name]))
    if name in MADE_BY_CALLERS:
        assert f"\n`{signature(name, getattr(primd, name))}`\n" in text


@pytest.mark.parametrize("name", ASYNC)
def test_an_async_class_differs_only_as_the_reference_says(name):
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {x: method for x, method in found if x[0] != "_" or x == "__call__"}

    assert f"`{name}`" in section(REFERENCE, "Async classes")
    awaited, blocking = (methods(getattr(primd, x)) for x in (name, name.removeprefix("Async")))
    assert {signature(x, method) for x, method in awaited.items()} == {
        re.sub(r"-> (Primitive|Model|Sequence)$", r"-> Async\1", signature(x, method)).replace(
            "close(", "aclose("
        )
        for x, method in blocking.items()
    }
    for x, method in awaited.items():
        assert inspect.iscoroutinefunction(method) == (x != "sequence"), x
    assert inspect.signature(primd.AsyncClient) == inspect.signature(primd.Client)


def test_every_setting_is_documented():
    assert set(re.findall(r"^\| `PRIMD_(\w+)`", PAGES["docs/server.md"], re.M)) == {
        name.upper() for name in Settings.model_fields
    }


def test_format_tags_have_the_documented_spellings_and_shapes(client):
    rows = re.findall(r"^\| `\[.*", section("docs/tensors.md", "Format tags"), re.M)
    assert rows
    for row in rows:
        dims, tag, *spellings, shape = re.findall(r"`(.*?)`", row)
        src = np.zeros(json.loads(dims), "f4")
        assert {str(parse_tag(x, src.ndim)) for x in spellings} == {tag}
        dst = client.execute({"kind": "reorder", "dst": {"tag": tag}}, src=src)["dst"]
        assert list(dst.shape) == json.loads(shape)


def anchors(text):
    titles = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)(\S+?)\)", FENCED.sub("", text)):
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), (page, link)
            assert not anchor or anchor in anchors(target.read_text()), (page, link)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", section("README.md", "Docs"), re.M)
    assert {page for page in PAGES if page.startswith("docs/")} <= set(listed)


def test_each_cpus_chart_shows_its_table():
    charts = chart.summaries()
    assert charts.keys() == set((ROOT / "docs" / "charts").iterdir())
    for path, expected in charts.items():
        assert path.read_text() == expected, "run python -m benchmarks.chart"
    rows = re.findall(r"^\|.*\| \**\d\.\d\d\** \|", section("docs/performance.md", "Summary"), re.M)
    assert sum(svg.count("<circle") for svg in charts.values()) == len(rows)
