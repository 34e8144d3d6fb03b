"""Speed and memory, as ratios to a peer measured in the same run."""

import ctypes
import os
from pathlib import Path

ONEDNN_LIBRARY = Path(
    os.environ.get("ONEDNN_LIBRARY", Path(__file__).parents[1] / ".peers/onednn/lib/libdnnl.so")
)

# oneDNN needs the C++ runtime that it came with, and NumPy would load the system's older one first.
if (_runtime := ONEDNN_LIBRARY.with_name("libstdc++.so.6")).exists():
    ctypes.CDLL(str(_runtime))
