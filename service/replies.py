"""Responses: JSON, messages that carry tensors, and `.npy` files."""

from collections.abc import Mapping, Sequence
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from engine.core.dtypes import Array
from engine.core.memory import Memory
from engine.core.problem import Problem, wire_name
from engine.engine import Creation
from primd import _wire
from schemas.base import suggestion
from schemas.errors import InvalidArgument, OverLimit, brief
from service.formats import json_text, npy
from service.formats.tensors import as_data
from service.messages import parameters_of


class Reply(Response):
    """Some bytes and then whole arrays, which are sent in slices and never copied."""

    def __init__(
        self, head: bytes, arrays: Sequence[Array], media_type: str, status_code: int = 200
    ) -> None:
        self._head, self._arrays = head, arrays
        self.status_code, self.background = status_code, None
        length = len(head) + sum(array.nbytes for array in arrays)
        self.raw_headers = [
            (b"content-length", b"%d" % length),
            (b"content-type", media_type.encode()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        *pieces, last = _wire.framed(self._head, self._arrays)
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": last})


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(json_text.dumps(document), (), "application/json", status)


class Selection:
    """Which outputs a request wants and in what form, checked before anything is computed."""

    def __init__(
        self,
        outputs: Mapping[str, Memory],
        header: dict[str, Any],
        named: Sequence[str],
        accept: str,
    ) -> None:
        binary = bool(parameters_of(header, "parameters").get("binary_data_output"))
        listed = header.get("outputs") or []
        if not isinstance(listed, list):
            raise InvalidArgument('outputs is a list such as [{"name": "dst"}]', field="outputs")
        self._binary: dict[str, bool] = {}
        for entry in [*listed, *named] or outputs:
            name = entry.get("name") if isinstance(entry, dict) else entry
            if not isinstance(name, str) or name not in outputs:
                message = f"there is no output {brief(name)}; {suggestion(name, outputs)}"
                raise InvalidArgument(message, field="outputs")
            own = parameters_of(entry, "outputs") if isinstance(entry, dict) else {}
            self._binary[name] = bool(own.get("binary_data", binary))
        self._as_file = npy.MEDIA_TYPE in accept
        if self._as_file and len(self._binary) > 1 and (listed or named):
            raise InvalidArgument("a .npy file holds one output; select just one", field="outputs")
        self.json_elements = sum(
            outputs[name].nbytes // outputs[name].dtype.size
            for name, is_binary in self._binary.items()
            if not (is_binary or self._as_file)
        )

    def check(self, max_json_elements: int) -> None:
        if self.json_elements > max_json_elements:
            raise OverLimit(
                f"the reply would hold {self.json_elements:,} numbers as JSON, over the limit of "
                f"{max_json_elements:,}; set parameters.binary_data_output, or accept .npy",
                field="outputs",
            )

    def reply(self, outputs: Mapping[str, Array], fields: dict[str, Any]) -> Reply:
        if self._as_file:
            array = outputs[next(iter(self._binary))]
            return Reply(npy.header(array), [array], npy.MEDIA_TYPE)
        entries, arrays = [], []
        for name, is_binary in self._binary.items():
            entries.append(_wire.entry(name, outputs[name]))
            if is_binary:
                arrays.append(outputs[name])
            else:
                del entries[-1]["parameters"]
                entries[-1]["data"] = as_data(outputs[name])
        if not arrays:
            return json_reply({**fields, "outputs": entries})
        header = json_text.dumps({**fields, "outputs": entries})
        reply = Reply(header, arrays, "application/octet-stream")
        reply.raw_headers.append((_wire.HEADER_LENGTH.encode(), b"%d" % len(header)))
        return reply


def description(problem: Problem[Any], creation: Creation, lines: list[str]) -> dict[str, Any]:
    return {
        "id": problem.id,
        "kind": problem.spec.kind,
        "impl": creation.primitive.plan.impl,
        "cache": "hit" if creation.hit else "miss",
        "inputs": arguments(problem, problem.free_inputs),
        "outputs": arguments(problem, problem.outputs),
        "spec": problem.document,
        "verbose": lines,
        **({"alternatives": problem.alternatives} if problem.alternatives else {}),
        **assumptions(problem),
    }


def assumptions(problem: Problem[Any]) -> dict[str, Any]:
    """For any reply to a problem string."""
    return {"assumed": problem.assumed} if problem.assumed else {}


def arguments(problem: Problem[Any], mds: Mapping[str, Memory]) -> list[dict[str, Any]]:
    return [
        {
            "name": wire_name(name),
            "datatype": _wire.DATATYPE_OF[md.dtype.numpy],
            "shape": md.shape,
            "md": md.to_json(),
            **({"broadcast": problem.broadcasts[name]} if name in problem.broadcasts else {}),
        }
        for name, md in mds.items()
    ]
