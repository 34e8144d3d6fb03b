"""`primd models`: the models that a server stores."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.progress import BarColumn, DownloadColumn, TextColumn, TimeElapsedColumn

import primd
from primd.schemas.names import name_from
from primd.service.cli.arguments import LOCAL_URL, AsJson, is_onnx_file, read_spec
from primd.service.cli.progress import progress_display
from primd.service.cli.tables import print_json, print_table

app = typer.Typer()
Server = Annotated[str | None, typer.Option("--url", help=f"The server. Default: {LOCAL_URL}.")]


class _Defaults(NamedTuple):
    """From the options that come before the subcommand."""

    url: str
    as_json: bool


@app.callback(invoke_without_command=True)
def _models(context: typer.Context, url: Server = None, as_json: AsJson = False) -> None:
    """List, load and delete a server's models."""
    context.obj = _Defaults(url or LOCAL_URL, as_json)
    if context.invoked_subcommand is None:
        list_models(context)


@app.command("list")
def list_models(context: typer.Context, url: Server = None, as_json: AsJson = False) -> None:
    """List the models, with their versions, inputs and outputs."""
    with primd.Client(url or context.obj.url) as client:
        models = client.models()
    if as_json or context.obj.as_json:
        print_json(models)
    elif models:
        for model in models:
            _print_model(model)
    else:
        print("There are no models. Load one with: primd models load FILE.onnx")


@app.command("load")
def load_model(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME] FILE",
            help="An ONNX file or a spec. The name is the file's, by default.",
        ),
    ],
    exact: Annotated[bool, typer.Option("--exact", help="Keep convolutions direct.")] = False,
    max_batch: Annotated[
        int | None, typer.Option(help="Run waiting calls as one, up to this many rows.")
    ] = None,
    url: Server = None,
    as_json: AsJson = False,
) -> None:
    """Store a file as the next version of a model."""
    if len(words) > 2 or (len(words) == 2 and is_onnx_file(words[0])):
        raise typer.BadParameter("give one file, after its name if you like")
    *named, source = words
    name = named[0] if named else name_from(Path(source).stem)
    with primd.Client(url or context.obj.url) as client:
        if is_onnx_file(source):
            model = load_with_progress(client, name, Path(source), exact=exact, max_batch=max_batch)
        else:
            model = client.load(name, read_spec(source), exact=exact, max_batch=max_batch)
    if as_json or context.obj.as_json:
        print_json(model.description)
    else:
        _print_model(model.description)


@app.command("delete")
def delete_model(
    context: typer.Context,
    name: str,
    version: Annotated[int | None, typer.Option(help="Just this one. Default: all.")] = None,
    url: Server = None,
) -> None:
    """Delete a model, and the weights that no other holds."""
    with primd.Client(url or context.obj.url) as client:
        client.delete_model(name, version)


def load_with_progress(
    client: primd.Client, name: str, path: Path, *, exact: bool, max_batch: int | None = None
) -> primd.Model:
    from primd._model_files import files_of  # late, as `onnx` is slow to load

    size = sum(file.stat().st_size for file in (path, *files_of(path).values()))
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeElapsedColumn()
    with progress_display(*columns) as progress:
        bar = progress.add_task("sending", total=size)

        def show(sent: int) -> None:
            stage = "sending" if sent < size else "compiling"
            progress.update(bar, completed=min(sent, size - 1), description=stage)

        return client.load(name, path, exact=exact, max_batch=max_batch, progress=show)


def _print_model(model: dict[str, Any]) -> None:
    if "error" in model:
        print_table(["model", "error"], [[model["name"], model["error"]]])
        return
    others = [str(number) for number in model["versions"] if number != model["version"]]
    title = f"{model['name']}, version {model['version']}"
    title += f", in batches of up to {model['max_batch']}" if "max_batch" in model else ""
    print(f"{title} (also {', '.join(others)})" if others else title)
    print_table(
        ["", "name", "datatype", "dims"],
        (
            [
                side.removesuffix("s"),
                x["name"],
                x["datatype"],
                f"[{', '.join(map(str, x['dims']))}]",
            ]
            for side in ("inputs", "outputs")
            for x in model[side]
        ),
    )
