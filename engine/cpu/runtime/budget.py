"""What one plan may take, counted before it is made. This bounds the time to plan it too."""

from primd.engine.cancellation import checkpoint
from primd.engine.limits import Limits

LAUNCH_BYTES = 4096  # about what a launch holds, as Python objects and as words for the driver
_SECONDS_PER_BYTE = 5e-8


class PlanBudget:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.spent = 0

    def check_room(self, nbytes: int, what: str) -> None:
        """Refuses if `nbytes` more would pass the budget, but does not count them."""
        self._limits.check("max_plan_bytes", self.spent + nbytes, f"bytes to plan {what}")

    def spend(self, nbytes: int, what: str) -> None:
        self.check_room(nbytes, what)
        self.spent += nbytes
        checkpoint(nbytes * _SECONDS_PER_BYTE)
