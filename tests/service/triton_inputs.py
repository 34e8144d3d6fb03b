"""Arrays as the inputs of a call through Triton's gRPC client."""

import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype


def triton_inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]
