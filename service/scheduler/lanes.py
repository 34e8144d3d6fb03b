"""The threads that keep slow work off the event loop, and short work from waiting behind long."""

from collections import Counter

from primd.schemas.errors import Busy
from primd.service.scheduler.lane import Lane

_INLINE_NS = 150_000  # a hop to another thread and back costs about this much
_SHORT_NS, _MEDIUM_NS = 20_000_000, 1_000_000_000
# Each thread keeps its scratch, and more would only wait for the GIL.
_MAX_SHORT_THREADS, _MAX_MEDIUM_THREADS = 16, 4


class Lanes:
    def __init__(self, cores: int) -> None:
        self.specs = Lane("specs", overflow=Lane("specs_large"))
        self.compile = Lane("compile", overflow=Lane("compile_large"))
        self.short = Lane("short", min(cores, _MAX_SHORT_THREADS))
        self.medium = Lane("medium", min(cores, _MAX_MEDIUM_THREADS))
        self.long = Lane("long")
        self.files, self.logs = Lane("files", 4), Lane("logs")
        self.models = Lane("models")  # loading and deleting
        self.repository = Lane("repository")
        lanes = [lane for lane in vars(self).values() if isinstance(lane, Lane)]
        self.all = (*lanes, *(lane.overflow for lane in lanes if lane.overflow))

    def for_work(self, nanoseconds: float) -> Lane | None:
        """None for work that is quicker done on the event loop."""
        if nanoseconds < _INLINE_NS:
            return None
        if nanoseconds < _SHORT_NS:
            return self.short
        return self.medium if nanoseconds < _MEDIUM_NS else self.long

    def make_room(self, owner: str) -> bool:
        """Refuses the newest call of the longest backlog, if that is longer than the `owner`'s."""
        backlogs = [(lane, lane.backlogs()) for lane in self.all]
        total = sum((counts for _, counts in backlogs), Counter[str]())
        for longest, count in total.most_common(1):
            if count > total[owner] + 1:
                message = f"{count} calls were waiting for this, and another needed the room"
                refusal = Busy(f"{message}; retry, or raise PRIMD_MAX_QUEUE")
                return any(lane.refuse_newest(longest, refusal) for lane, _ in backlogs)
        return False

    def close(self) -> None:
        for lane in self.all:
            lane.close()
        for lane in self.all:
            lane.join()
