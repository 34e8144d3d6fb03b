"""The problems that one benchdnn string lists, as in --dt=f32,bf16."""

import primd
from primd.schemas.wire import Json
from primd.service.cli.tables import print_assumed


def explained_alternatives(client: primd.Client, spec: Json) -> list[tuple[str, Json]]:
    """Each problem's name and explanation. It also prints what was assumed of them."""
    first = client.explain(spec)
    texts = first.get("alternatives", [])
    reports = [client.explain({"problem": text}) for text in texts]
    print_assumed(text for report in (first, *reports) for text in report.get("assumed", ()))
    return list(zip(_names(texts), reports, strict=True)) if texts else [(first["kind"], first)]


def _names(texts: list[str]) -> list[str]:
    """The words of each text that not all of them have."""
    rows = [text.split() for text in texts]
    common = set(rows[0]).intersection(*rows)
    return [" ".join(word for word in row if word not in common) or "the defaults" for row in rows]
