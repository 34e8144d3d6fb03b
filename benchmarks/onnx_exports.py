"""Other people's ONNX files: from the hub, exported by stock PyTorch, and in the onnx package."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from primd.engine.layout.dtypes import Array

FOLDER = Path(__file__).parents[1] / ".peers" / "onnx"
CLOSE = 1e-4  # as a share of the largest output
Inputs = dict[str, Array]
_RANDOM = np.random.default_rng(0)


class OnnxFile(NamedTuple):
    name: str
    path: Callable[[], str | Path]
    calls: Callable[[], list[Inputs]]  # of several shapes
    tolerance: float = CLOSE  # at its worst shape


def tokens(batch: int, length: int, *, types: bool = True) -> Inputs:
    """Each sentence is shorter than the one before, and is padded."""
    ids = _RANDOM.integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < np.linspace(length, length / 2, batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask} | (
        {"token_type_ids": 0 * ids} if types else {}
    )


def _sentences(*, types: bool = True) -> list[Inputs]:
    return [tokens(*shape, types=types) for shape in ((1, 128), (1, 1), (3, 17), (8, 61))]


def noise(name: str, *shapes: tuple[int, ...]) -> list[Inputs]:
    return [{name: _RANDOM.standard_normal(shape, np.float32)} for shape in shapes]


def _exported(repository: str, kind: str, example: Inputs, free: dict[int, str]) -> Path:
    path = FOLDER / f"{repository.partition('/')[2]}.onnx"
    if path.exists():
        return path
    import torch  # late, as each takes seconds
    import transformers

    model = getattr(transformers, kind).from_pretrained(repository).eval()
    model.config.use_cache = False
    model = model.encoder if kind == "WhisperModel" else model

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(example, inputs, strict=True)))[0]

    FOLDER.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            FirstOutput().eval(),
            tuple(map(torch.from_numpy, example.values())),
            unfinished := path.with_suffix(".part"),
            input_names=list(example),
            dynamic_axes=dict.fromkeys(example, free),
            dynamo=False,
        )
    return unfinished.rename(path)


def _export(
    name: str, repository: str, kind: str, calls: Callable[[], list[Inputs]], **free: int
) -> OnnxFile:
    axes = {axis: dim for dim, axis in free.items()}
    return OnnxFile(name, lambda: _exported(repository, kind, calls()[-1], axes), calls)


def _light_network(path: Path) -> OnnxFile:
    graph = onnx.load(path).graph
    (name,) = {x.name for x in graph.input} - {x.name for x in graph.initializer}
    return OnnxFile(path.stem, partial(Path, path), partial(noise, name, (1, 3, 224, 224)))


def light_networks() -> list[OnnxFile]:
    """They make constant weights when they are loaded, so their sizes and results say little."""
    paths = Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx")
    return list(map(_light_network, sorted(paths)))


def _hub_file(name: str) -> Callable[[], str]:
    return partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


MINILM = OnnxFile("MiniLM", _hub_file("model"), _sentences)
# A last bit can move a value to the next of 256 levels, and each layer quantizes again. So ONNX
# Runtime differs from itself by 0.1 at some shapes, when its optimizations are off.
MINILM_INT8 = OnnxFile("MiniLM int8", _hub_file("model_quantized"), _sentences, 0.2)
RESNET = _export(
    "ResNet-50",
    "microsoft/resnet-50",
    "AutoModelForImageClassification",
    partial(noise, "pixel_values", (1, 3, 224, 224), (3, 3, 97, 160), (2, 3, 224, 224)),
    batch=0,
    height=2,
    width=3,
)
VIT = _export(
    "ViT-base",
    "google/vit-base-patch16-224",
    "AutoModelForImageClassification",
    partial(noise, "pixel_values", *[(n, 3, 224, 224) for n in (1, 3, 2)]),
    batch=0,
)
DISTILBERT = _export(
    "DistilBERT",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "AutoModelForSequenceClassification",
    partial(_sentences, types=False),
    batch=0,
    length=1,
)
WHISPER = _export(
    "Whisper-tiny's encoder",
    "openai/whisper-tiny",
    "WhisperModel",
    partial(noise, "input_features", (1, 80, 3000), (2, 80, 3000)),
    batch=0,
)
TUNED = (MINILM, MINILM_INT8, RESNET, VIT, DISTILBERT, WHISPER)

# Nothing is tuned on these, so they show what someone else's model can expect.
GPT2 = _export(
    "DistilGPT2",
    "distilbert/distilgpt2",
    "AutoModelForCausalLM",
    partial(_sentences, types=False),
    batch=0,
    length=1,
)
WAV2VEC = _export(
    "wav2vec 2.0",
    "facebook/wav2vec2-base-960h",
    "AutoModelForCTC",
    partial(noise, "input_values", (1, 80_000), (2, 16_000)),
    batch=0,
    samples=1,
)
T5 = _export(
    "T5-small's encoder",
    "google-t5/t5-small",
    "T5EncoderModel",
    partial(_sentences, types=False),
    batch=0,
    length=1,
)
UNTUNED = (GPT2, WAV2VEC, T5)
