"""The parameters of a list of stored things, which is in the order of their ids or names."""

from typing import Annotated

from fastapi import Query

Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str, Query(description="The `next` of the previous page.")]
