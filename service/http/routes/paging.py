"""Lists of stored things, in the order of their ids."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Query

from primd.schemas.errors import Damaged, NotFound
from primd.service.stores.folder import Shelf

Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str, Query(description="The `next` of the previous page.")]


def page(
    shelf: Shelf, limit: int, after: str, summary: Callable[[str], dict[str, Any]]
) -> dict[str, Any]:
    ids = [id for id in shelf.ids() if id > after]
    items = []
    for id in ids[:limit]:
        try:
            items.append({"id": id, **summary(id)})
        except Damaged as damage:
            items.append({"id": id, "error": damage.message})
        except NotFound:  # deleted meanwhile
            continue
    return {"items": items, "next": ids[limit - 1] if len(ids) > limit else None}
