"""Each model version's counts and times, as Triton's statistics extension reports them."""

import threading
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field

from primd.engine.resolved import ModelVersion
from primd.schemas.wire import Json

_STAGES = ("queue", "compute_input", "compute_infer", "compute_output")


@dataclass
class _Duration:
    count: int = 0
    ns: int = 0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.ns += round(1e9 * seconds)


@dataclass
class _Record:
    last_inference: int = 0  # milliseconds since 1970
    inference_count: int = 0  # rows
    calls: defaultdict[str, _Duration] = field(default_factory=lambda: defaultdict(_Duration))
    runs: defaultdict[int, _Duration] = field(default_factory=lambda: defaultdict(_Duration))


class Statistics:
    """Any thread may count."""

    def __init__(self) -> None:
        self._records: defaultdict[ModelVersion, _Record] = defaultdict(_Record)
        self._lock = threading.Lock()

    def count_success(
        self, model: ModelVersion, rows: int, seconds: float, queued: float, computed: float
    ) -> None:
        with self._lock:
            record = self._records[model]
            record.last_inference = time.time_ns() // 1_000_000
            record.inference_count += rows
            record.calls["success"].add(seconds)
            # Nothing is copied to a device and back, so those two stages take no time.
            for stage, share in zip(_STAGES, (queued, 0, computed, 0), strict=True):
                record.calls[stage].add(share)

    def count_failure(self, model: ModelVersion, seconds: float) -> None:
        with self._lock:
            self._records[model].calls["fail"].add(seconds)

    def count_run(self, model: ModelVersion, rows: int, seconds: float) -> None:
        """Of one call, or of a batch."""
        with self._lock:
            self._records[model].runs[rows].add(seconds)

    def runs(self) -> dict[ModelVersion, int]:
        with self._lock:
            return {model: _run_count(record) for model, record in self._records.items()}

    def forget(self, model: ModelVersion) -> None:
        with self._lock:
            self._records.pop(model, None)

    def report(self, model: ModelVersion) -> Json:
        with self._lock:
            record = self._records.get(model) or _Record()
            kinds = ("success", "fail", *_STAGES, "cache_hit", "cache_miss")
            return {
                "name": model.name,
                "version": model.version,
                "last_inference": record.last_inference,
                "inference_count": record.inference_count,
                "execution_count": _run_count(record),
                "inference_stats": {kind: asdict(record.calls[kind]) for kind in kinds},
                "batch_stats": [
                    {
                        "batch_size": rows,
                        "compute_input": {"count": runs.count, "ns": 0},
                        "compute_infer": asdict(runs),
                        "compute_output": {"count": runs.count, "ns": 0},
                    }
                    for rows, runs in sorted(record.runs.items())
                ],
            }


def _run_count(record: _Record) -> int:
    return sum(runs.count for runs in record.runs.values())
