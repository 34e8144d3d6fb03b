"""Calls a model with KServe's own clients, and prints what they gave as JSON.

It runs in KServe's venv, which has no primd: `python kserve_client.py rest|grpc ADDRESS KEY`, with
the model `dense`'s input on standard input.
"""

import asyncio
import json
import sys

import grpc
import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def request(x, binary, model="dense"):
    tensor = InferInput("x", list(x.shape), "FP32")
    tensor.set_data_from_numpy(x, binary_data=binary)
    parameters = {"binary_data_output": True} if binary else None
    return InferRequest(model, [tensor], request_id="call-1", parameters=parameters)


async def main(transport, address, key):
    x = np.array(json.load(sys.stdin), np.float32)
    rest = transport == "rest"
    if rest:
        client, at = InferenceRESTClient(RESTConfig(protocol="v2")), [address]
    else:
        client, at = InferenceGRPCClient(address), []

    def headers(key):
        pairs = [("authorization", f"Bearer {key}")]
        return dict(pairs) if rest else pairs

    async def infer(message, key=key):
        named = {"model_name": message.model_name} if rest else {}
        try:
            reply = await client.infer(*at, message, headers=headers(key), **named)
        except httpx.HTTPStatusError as error:
            return error.response.status_code
        except grpc.RpcError as error:
            return error.code().name
        outputs = {output.name: output.as_numpy().tolist() for output in reply.outputs}
        return {"id": reply.id, "model": reply.model_name, "outputs": outputs}

    async with client:
        return {
            "live": await client.is_server_live(*at),
            "ready": await client.is_server_ready(*at),
            "model_ready": await client.is_model_ready(*at, "dense", headers=headers(key)),
            "replies": [await infer(request(x, binary)) for binary in (False, True)],
            "absent_model": await infer(request(x, True, "absent")),
            "wrong_shape": await infer(request(x[:, :5], True)),
            "wrong_key": await infer(request(x, True), "wrong"),
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
