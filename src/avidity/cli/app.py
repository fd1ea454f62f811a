"""The commands. Each imports its work only when it runs, so that --help answers at once."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from avidity.cli import output
from avidity.cli.process import heavy_imports, keep_freed_memory
from avidity.errors import AvidityError

_STARTED = time.monotonic()

app = typer.Typer(
    help="Labelled images and a time limit in, a trained and calibrated ensemble of evolved networks out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A folder of class folders, an .npz file, a folder of IDX files, or 'digits'."),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by fit.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_DEVICE_HELP = "auto, cpu, cuda, cuda:N or mps."
Device = Annotated[str, typer.Option(help=_DEVICE_HELP)]


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    time: Annotated[
        str | None, typer.Option(help="Wall clock of the whole command, such as 30s or 1h30m.", show_default="5m")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="A budget in training steps instead. Repeats exactly.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds every random choice.", show_default="0")] = None,
    device: Annotated[str | None, typer.Option(help=_DEVICE_HELP, show_default="auto")] = None,
    strategy: Annotated[str | None, typer.Option(help="How to search.", show_default="auto")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="More settings. Options win.")] = None,
    as_json: AsJson = False,
) -> None:
    """Evolve and train an ensemble within a time limit."""
    from avidity.cli.progress import watching
    from avidity.settings import resolve_settings

    settings = resolve_settings(config, time=time, steps=steps, seed=seed, device=device, strategy=strategy)
    with watching(_STARTED, settings.time) as observer:
        with heavy_imports():
            from avidity.fit import fit
        summary = fit(data, out, settings, observer, _STARTED)
    output.print_summary(summary, as_json)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Image files, folders or .npy arrays.")],
    proba: Annotated[bool, typer.Option("--proba", help="Add every class's probability.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Label new images. Prints CSV: input,label,confidence."""
    with heavy_imports():
        from avidity.inference import predict
    output.print_predictions(predict(run, inputs, device), proba, as_json)


@app.command()
def evaluate(run: Run, data: Data, device: Device = "auto", as_json: AsJson = False) -> None:
    """Score a run on DATA's test part, or on all of DATA if it has none."""
    with heavy_imports():
        from avidity.inference import evaluate
    output.print_evaluation(evaluate(run, data, device), as_json)


def main() -> None:
    keep_freed_memory()
    try:
        app(prog_name="avidity")
    except AvidityError as error:
        sys.exit(f"Error: {output.printable(str(error))}")
    except PermissionError as error:
        sys.exit(f"Error: No permission for {output.printable(str(error.filename))}. Change it, or use another path.")
