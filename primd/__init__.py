"""primd's Python client. It loads Numba into your process only for `in_process=True`."""

from primd._client import AsyncClient, Client
from primd._errors import Error
from primd._graph import Graph
from primd._handles import AsyncModel, AsyncPrimitive, Model, Primitive
from primd._results import Result, StoredTensor
from primd._sequences import AsyncSequence, Sequence
from primd._value import Value

__version__ = "0.2.0"
__all__ = [
    "AsyncClient",
    "AsyncModel",
    "AsyncPrimitive",
    "AsyncSequence",
    "Client",
    "Error",
    "Graph",
    "Model",
    "Primitive",
    "Result",
    "Sequence",
    "StoredTensor",
    "Value",
]
