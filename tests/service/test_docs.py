"""Every example in the manual runs and prints what its page shows, or is listed with a reason."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from primd.engine.catalog import KINDS
from tests.servers import Server, environment
from tests.service.manual import PAGES, ROOT, blocks

pytestmark = pytest.mark.system

# Each names one block, by its page and by words in it.
NOT_RUN = {
    ("README.md", "make serve"): "it installs packages, and runs these tests",
    ("CONTRIBUTING.md", "make format"): "it rewrites the source, and runs these tests",
    ("docs/architecture.md", "HTTP or gRPC"): "a diagram",
    ("docs/deployment.md", "docker build"): "needs Docker; see check-image.sh",
    ("docs/deployment.md", "docker compose"): "needs Docker; see test_replicas.py",
    ("docs/deployment.md", "kserve-service.yaml"): "kubectl needs a cluster; see test_kserve.py",
    ("docs/deployment.md", "kubernetes.yaml"): "kubectl needs a cluster; see check-deployment.sh",
    ("docs/repository.md", "models/"): "a folder's layout",
    ("docs/server.md", "format.json"): "a folder's layout",
    ("docs/server.md", "wrk -t1"): "needs wrk, which nothing here installs",
}
# Its commands time the machine for minutes each, so they are only checked to exist.
BENCHMARKS = "docs/performance.md"
HUB_FILE = re.compile(r"https://huggingface\.co/(\S+?)/resolve/main/(\S+)")
PROGRAMS = ("cc", "curl", "openssl")


def is_named(block, page, words):
    return block.page == page and words in block.text


def is_listed(block):
    return any(is_named(block, *name) for name in NOT_RUN)


ALL = [block for page in PAGES for block in blocks(page)]
EXAMPLES = [block for block in ALL if block.page != BENCHMARKS and not is_listed(block)]
SCRIPTS = [block for block in EXAMPLES if block.language in ("sh", "python")]


def test_no_block_is_skipped_silently():
    assert [x for x in EXAMPLES if x.language not in ("sh", "python", "json", "c")] == []
    for name in NOT_RUN:
        assert sum(is_named(block, *name) for block in ALL) == 1, name


def test_commands_that_are_not_run_exist():
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
    for block in ALL:
        assert set(re.findall(r"^make (\w+)", block.text, re.M)) <= set(targets), block
        for module in re.findall(r"python -m benchmarks\.([\w.]+)", block.text):
            path = ROOT.joinpath("benchmarks", *module.split("."))
            assert path.with_suffix(".py").exists() or path.is_dir(), block
    for block in blocks(BENCHMARKS):
        for line in block.text.replace("\\\n", "").splitlines():
            assert re.match(r"(\w+=\S+ )*(make |pip install |python -m benchmarks\.)", line), line


def test_c_is_quoted_from_the_examples():
    sources = "".join(path.read_text() for path in ROOT.glob("examples/*.c"))
    for block in EXAMPLES:
        assert block.language != "c" or block.text in sources, block


def test_each_kind_has_a_request_that_runs(http):
    requests = [(json.loads(x.text), x.result) for x in EXAMPLES if x.language == "json"]
    assert {request["primitive"]["kind"] for request, _ in requests} == KINDS.keys()
    for request, values in requests:
        reply = http.post("/v1/execute", json=request)
        assert reply.is_success, reply.text
        np.testing.assert_allclose(
            reply.json()["outputs"][0]["data"], json.loads(values), atol=1e-3
        )


class Reader:
    """Follows one page from top to bottom, with the test's own servers for the page's addresses."""

    def __init__(self, server, files, stack):
        self._replacements = {
            "http://127.0.0.1:8000": server.url,
            "--duration 10": "--duration 0.2",
            **{url: Path(path).as_uri() for url, path in files.items()},
        }
        self._stack, self._variables = stack, {}

    def follow(self, block):
        if block.text.startswith("primd serve"):
            return self._serve(block.text)
        text = self._localized(block.text)
        printed = self._python(text) if block.language == "python" else self._shell(text)
        assert block.result is None or matches(block.result, printed), (block, printed[:2000])

    def _localized(self, text):
        for written, own in self._replacements.items():
            text = text.replace(written, own)
        # Another server may be at the default address, and tests download nothing.
        assert not re.search(r"localhost|:800[01]\b|https?://(?!127\.0\.0\.1:)", text), text
        for command in re.findall(r"primd (?:load|models).*", text.replace("\\\n", "")):
            assert "--url" in command, command
        assert "primd serve" not in text, "give `primd serve` a block of its own"
        return text

    def _serve(self, command):
        assert command.count("\n") == 1 and "--host" not in command, command
        arguments = shlex.split(command.replace("--grpc-port 8001", "--grpc-port 0"))[2:]
        server = self._stack.enter_context(Server(Path("server").absolute(), *arguments))
        self._replacements[server.url.replace(f":{server.port}", ":8000")] = server.url
        if server.grpc:
            self._replacements["127.0.0.1:8001"] = server.grpc

    def _python(self, program):
        with redirect_stdout(io.StringIO()) as printed:
            exec(program, self._variables)
        return printed.getvalue()

    def _shell(self, script):
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True)
        is_right = done.returncode == 0 and b'"error"' not in done.stdout
        assert is_right, (script, done.stdout, done.stderr)
        return done.stdout.decode()


def matches(shown, printed):
    """`...` stands for any text, and a page may add or change spaces and line breaks."""
    parts = (r"\s*".join(map(re.escape, part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(".*".join(parts), printed.strip(), re.S))


def test_output_is_compared_in_full():
    assert matches('{"a":[...],\n "b":1}\n', '{"a":[1,2],"b":1}')
    assert not matches("[13.0,0.0]", "[13.0,0.0] and more")
    assert not matches("[13.0,...]", "[14.0,0.0]")


def hub_files(page):
    """The page's downloads, each with its copy in the hub's cache; or None if one is missing."""
    try:
        from huggingface_hub import try_to_load_from_cache
    except ImportError:
        return None
    files = {x[0]: try_to_load_from_cache(x[1], x[2]) for x in HUB_FILE.finditer(PAGES[page])}
    return files if all(isinstance(path, str) for path in files.values()) else None


def lacking(reason, required_by):
    (pytest.fail if os.environ.get(required_by) else pytest.skip)(reason)


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """The pages store models under everyday names, which other tests should not meet."""
    with Server(tmp_path_factory.mktemp("docs")) as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    """The reader's current folder, with the files that the pages take as given."""
    shutil.copy(ROOT / "tests/cases/pasted.log", tmp_path / "run.log")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment() | {"PATH": path, "PYTHONPATH": str(ROOT)}
    with chdir(tmp_path), mock.patch.dict(os.environ, variables, clear=True):
        exec(blocks("docs/models.md")[0].text, {})  # writes dense.onnx
        yield tmp_path


@pytest.mark.parametrize(
    "page",
    [
        # CI runs the tests marked `torch` after `make models`, which fills the hub's cache.
        pytest.param(page, marks=[pytest.mark.torch] if HUB_FILE.search(PAGES[page]) else [])
        for page in dict.fromkeys(block.page for block in SCRIPTS)
    ],
)
def test_commands_and_programs_run(own_server, folder, page):
    scripts = [block for block in SCRIPTS if block.page == page]
    for program in PROGRAMS:
        is_used = any(re.search(rf"^{program} ", block.text, re.M) for block in scripts)
        if is_used and not shutil.which(program):
            lacking(f"{page} needs {program}", "REQUIRE_PEERS")
    files = hub_files(page) if HUB_FILE.search(PAGES[page]) else {}
    with ExitStack() as stack:
        reader = Reader(own_server, files or {}, stack)
        for block in scripts:
            if files is not None or "minilm" not in f"{block.text}{block.result}":
                reader.follow(block)
    if files is None:
        lacking(f"MiniLM's examples in {page} need `make examples models`", "REQUIRE_TORCH")
