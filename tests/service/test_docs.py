"""Every example in the README and the docs runs, and the tables match the code."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from primd.engine.catalog import KINDS
from primd.service.settings import Settings
from tests.servers import Server, environment

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
}
# Blocks that start with one of these set up or measure a machine, and are run elsewhere.
ELSEWHERE = (
    "make ",
    "docker ",
    "kubectl ",
    "pip ",
    "python -m",
    "scripts/",
    "wrk ",
    "export ",
    "PRIMD_",
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def test_each_kind_has_a_request_that_runs(http):
    pages = ("primitives.md", "graphs.md", "tensors.md", "gradients.md")
    requests = [json.loads(block) for page in pages for block in blocks(page, "json")]
    assert {request["primitive"]["kind"] for request in requests} == KINDS.keys()
    expected = re.findall(r"^gives `(.*?)`", "".join(map(PAGES.get, pages)), re.M)
    for request, values in zip(requests, expected, strict=True):
        reply = http.post("/v1/execute", json=request)
        assert reply.is_success, reply.text
        np.testing.assert_allclose(
            reply.json()["outputs"][0]["data"], json.loads(values), atol=1e-3
        )


@pytest.mark.parametrize(
    "page", sorted(set(PAGES) - {"architecture.md", "deployment.md", "grpc.md"})
)
def test_commands_and_programs_run(server, tmp_path, page):
    def local(text):
        return text.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}").replace(
            "--duration 10", "--duration 0.2"
        )

    shutil.copy(ROOT / "tests/cases/pasted.log", tmp_path / "run.log")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    settings = environment() | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    commands = [[sys.executable, "-c", local("\n".join(blocks(page, "python")))]]
    for block in blocks(page, "sh"):
        if not block.startswith(ELSEWHERE) and (shutil.which("curl") or "curl" not in block):
            commands.append(["bash", "-ec", local(block)])
    for command in commands:
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True)
        assert done.returncode == 0 and b'"error"' not in done.stdout, (
            command,
            done.stdout,
            done.stderr,
        )


def test_the_grpc_example_runs(tmp_path):
    subprocess.run(
        [sys.executable, "-c", blocks("models.md", "python")[0]], cwd=tmp_path, check=True
    )
    with Server(tmp_path, tmp_path / "dense.onnx", grpc_port=0) as server:
        (program,) = blocks("grpc.md", "python")
        command = [sys.executable, "-c", program.replace("127.0.0.1:8001", server.grpc)]
        assert subprocess.check_output(command, text=True) == "[[13.  0.]]\n"


def test_every_setting_is_documented():
    assert set(re.findall(r"^\| `PRIMD_(\w+)`", PAGES["server.md"], re.M)) == {
        name.upper() for name in Settings.model_fields
    }
