"""The cases that are kept as files in this folder."""

import json
from pathlib import Path

_FOLDER = Path(__file__).parent

KNOWN_ANSWERS = [
    case for path in sorted(_FOLDER.glob("*.json")) for case in json.loads(path.read_text())
]
KNOWN_MEANINGS = json.loads((_FOLDER / "notation" / "problems.json").read_text())
PASTED = (_FOLDER / "pasted.log").read_text()
TRITON_CONFIG = (_FOLDER / "config.pbtxt").read_text()
