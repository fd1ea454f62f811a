"""The commands. Each imports its work only when it runs, so that --help answers at once."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from avidity.allocator import keep_freed_memory
from avidity.budget import start_clock
from avidity.cli import output
from avidity.cli.plugins import load_plugins
from avidity.cli.process import heavy_imports, interruptible, set_up_output
from avidity.errors import AvidityError
from avidity.terminal import printable

_CLOCK = start_clock()
"""--time counts from here, so it includes loading PyTorch."""

app = typer.Typer(
    help="Labelled images and a time limit in, a trained and calibrated ensemble of evolved networks out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="Class folders (also as .zip or .tar), a CSV of paths and labels, Parquet, .npz, IDX files, or a name.",
    ),
]
Time = Annotated[
    str | None, typer.Option(help="Wall clock of the whole command, such as 30s or 1h30m.", show_default="5m")
]
LabelColumn = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN", help="Which column of a table holds the labels. For several, write a,b or repeat it."
    ),
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder made by fit.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_DEVICE_HELP = "auto, cpu, cuda, cuda:N or mps."
Device = Annotated[str, typer.Option(help=_DEVICE_HELP)]
Backbones = Annotated[
    list[str] | None, typer.Option(metavar="NAME[=FILE]", help="One more pretrained network: any timm model.")
]
Precision = Annotated[str, typer.Option(help="float32; or auto, which is faster and less exact where it can be.")]
Workers = Annotated[
    int | None,
    typer.Option(help="Train this many at once, on this machine's cores or GPUs.", rich_help_panel="Cluster"),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.", rich_help_panel="Cluster"),
]
_TASK, _LIMITS, _RESEARCH = "What to predict", "Limits", "Research"
Plugins = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE.py", help="Run a Python file that extends avidity.", rich_help_panel=_RESEARCH),
]


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    time: Time = None,
    steps: Annotated[int | None, typer.Option(help="A budget in training steps instead. Repeats exactly.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds every random choice.", show_default="0")] = None,
    device: Annotated[str | None, typer.Option(help=_DEVICE_HELP, show_default="auto")] = None,
    strategy: Annotated[
        str | None, typer.Option(help="auto, immunes, random, ga or si-enas.", show_default="auto")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="auto, classification, multilabel, regression or ordinal.", show_default="auto", rich_help_panel=_TASK
        ),
    ] = None,
    order: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C", help="The grades from lowest to highest, if they are words.", rich_help_panel=_TASK
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            help="What to optimise, such as accuracy, balanced-accuracy, nll, auc, macro-f1, kappa, mae or rmse.",
            show_default="by task",
            rich_help_panel=_TASK,
        ),
    ] = None,
    sensitivity: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="For two classes: set the threshold to find this share, such as 95%.",
            rich_help_panel=_TASK,
        ),
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="For two classes: the one to find.", rich_help_panel=_TASK)
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|REGEX", help="Keeps one patient's, plate's or video's images in one fold."),
    ] = None,
    auto_group: Annotated[
        bool | None,
        typer.Option(help="Keep near copies, and individuals that a column names, in one fold.", show_default="on"),
    ] = None,
    train_on_validation: Annotated[
        bool, typer.Option("--train-on-validation", help="Let the last networks train on the validation part too.")
    ] = False,
    label: LabelColumn = None,
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="LETTERS", help="The axes of one input, such as CL, HWC, DHW or CDHW.", show_default="guessed"
        ),
    ] = None,
    pretrained: Annotated[
        bool | None, typer.Option(help="Try pretrained networks, downloading them if need be.", show_default="on")
    ] = None,
    backbone: Backbones = None,
    members: Annotated[
        int | None, typer.Option(help="The most networks to deliver.", show_default="12", rich_help_panel=_LIMITS)
    ] = None,
    max_params: Annotated[
        str | None, typer.Option(metavar="N", help="For all members together, such as 500k.", rich_help_panel=_LIMITS)
    ] = None,
    max_latency: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="For one image on this CPU, such as 5ms.", rich_help_panel=_LIMITS),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="More settings. Options win.")] = None,
    preset: Annotated[
        str | None,
        typer.Option(help="A paper's settings, such as immunes-cifar10 or si-enas-cifar10.", rich_help_panel=_RESEARCH),
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="Retrain that run's architectures.", rich_help_panel=_RESEARCH),
    ] = None,
    stage: Annotated[
        int | None, typer.Option(help="With --from: the best of this stage of si-enas.", rich_help_panel=_RESEARCH)
    ] = None,
    genome: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Train this genome.", rich_help_panel=_RESEARCH)
    ] = None,
    keep_searching: Annotated[
        bool, typer.Option("--keep-searching", help="Search on from --from or --genome.", rich_help_panel=_RESEARCH)
    ] = False,
    search_only: Annotated[
        bool, typer.Option("--search-only", help="Skip final training.", rich_help_panel=_RESEARCH)
    ] = False,
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Evolve and train an ensemble within a time limit."""
    if from_run and genome:
        raise AvidityError("--from and --genome each name what to start from. Give only one.")
    if stage is not None and not from_run:
        raise AvidityError("--stage picks a stage of an earlier search. Name that run with --from RUN.")
    with heavy_imports():
        from avidity.engine.workers import Where
        from avidity.fit import fit
        from avidity.progress import show_progress
        from avidity.settings import resolve_settings
        from avidity.starts import Starts, starts_from_file, starts_from_run

    load_plugins(plugin)
    starts = starts_from_file(genome) if genome else Starts()
    starts = starts_from_run(from_run, stage) if from_run else starts
    options: dict[str, Any] = {"time": time, "steps": steps, "seed": seed, "device": device, "metric": metric}
    options |= {"strategy": strategy, "preset": preset, "pretrained": pretrained, "backbones": backbone}
    options |= {"max_params": max_params, "max_latency": max_latency, "ensemble": {"max_members": members}}
    options["search"] = {"keep_searching": keep_searching or None, "final_training": False if search_only else None}
    options["data"] = {"group": group, "label": label, "auto_group": auto_group, "axes": axes}
    options["data"] |= {"train_on_validation": train_on_validation or None, "task": task, "order": order}
    options |= {"sensitivity": sensitivity, "positive": positive}
    settings = resolve_settings(config, starts.settings, **options)
    with show_progress(_CLOCK, settings.time) as observer:
        summary = fit(data, out, settings, observer, _CLOCK, starts.genomes(settings.search), Where(workers, scheduler))
    output.print_summary(summary, as_json)


@app.command()
def resume(
    run: Run,
    time: Annotated[
        str | None, typer.Option(help="Wall clock of this command.", show_default="what the run had left")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Add this many training steps instead.")] = None,
    data: Annotated[str | None, typer.Option(metavar="DATA", help="Where the same data is now, if it moved.")] = None,
    device: Annotated[str | None, typer.Option(help=_DEVICE_HELP, show_default="as before")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Go on with a run that was stopped, or give a finished one more time."""
    with heavy_imports():
        from avidity.engine.workers import Where
        from avidity.progress import show_progress
        from avidity.resume import resume
        from avidity.settings import resolve_settings

    load_plugins(plugin)
    with show_progress(_CLOCK, resolve_settings(time=time).time if time else None) as observer:
        summary = resume(run, observer, _CLOCK, time, steps, data, device, Where(workers, scheduler))
    if summary:
        output.print_summary(summary, as_json)
    elif as_json:
        output.print_json(None)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Image, NIfTI, .npy or .npz files, or folders, archives or tables."),
    ],
    proba: Annotated[bool, typer.Option("--proba", help="Add every class's probability.")] = False,
    device: Device = "auto",
    precision: Precision = "float32",
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Label new inputs. Prints CSV, such as input,label,confidence or input,value,low,high."""
    with heavy_imports():
        from avidity.inference import predict
    load_plugins(plugin)
    if unread := output.print_predictions(predict(run, inputs, device, precision), proba, as_json):
        raise AvidityError(f"{unread} input(s), named above, could not be used and have no answer.")


@app.command()
def evaluate(
    run: Run,
    data: Data,
    label: LabelColumn = None,
    device: Device = "auto",
    precision: Precision = "float32",
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Score a run on DATA's test part, or on all of DATA if it has none."""
    with heavy_imports():
        from avidity.inference import evaluate
    load_plugins(plugin)
    output.print_evaluation(evaluate(run, data, device, label, precision), as_json)


@app.command()
def export(
    run: Run,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .onnx or .pt2 file.")],
    plugin: Plugins = None,
) -> None:
    """Write the whole ensemble as one file: raw pixels in, calibrated predictions out."""
    with heavy_imports():
        from avidity.ensemble.model import load_ensemble
        from avidity.export import export
        from avidity.runs.folder import RunFolder
    load_plugins(plugin)
    difference = export(load_ensemble(RunFolder.open(run)), file)
    size = file.stat().st_size / 1e6
    print(f"Saved {printable(str(file))} ({size:.1f} MB). Its predictions are within {difference:.0e} of the run's.")


@app.command()
def report(run: Run, plugin: Plugins = None) -> None:
    """Write RUN/report.html, also while the run is going on."""
    with heavy_imports():
        from avidity.report.page import write_report
        from avidity.runs.folder import RunFolder
    load_plugins(plugin)
    print(printable(str(write_report(RunFolder.open(run)))))


@app.command()
def out_of_fold(run: Run, plugin: Plugins = None, as_json: AsJson = False) -> None:
    """List the answers for the training images that members held out. Prints CSV."""
    with heavy_imports():
        from avidity.ensemble.out_of_fold import out_of_fold_table
    load_plugins(plugin)
    output.print_table(out_of_fold_table(run), as_json)


@app.command()
def fetch(backbone: Backbones = None) -> None:
    """Download the pretrained networks now (450 MB), for a machine that will be offline."""
    with heavy_imports():
        from avidity.strategies.pretrained.evaluator.backbones import fetch_weights
    fetch_weights(backbone or (), lambda text: print(printable(text), flush=True))


@app.command()
def journal(
    run: Run,
    genome: Annotated[
        int | None, typer.Option(metavar="ID", help="Print only this candidate's genome, as JSON.")
    ] = None,
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """List every candidate of a run. Prints CSV."""
    with heavy_imports():
        from avidity.journal import genome_of, journal_table
    load_plugins(plugin)
    if genome is None:
        output.print_table(journal_table(run), as_json)
    else:
        output.print_json(genome_of(run, genome))


def main() -> None:
    keep_freed_memory()
    set_up_output()
    try:
        with interruptible():
            app(prog_name="avidity")
    except AvidityError as error:
        sys.exit(f"Error: {printable(str(error))}")
    except PermissionError as error:
        sys.exit(f"Error: No permission for {printable(str(error.filename))}. Change it, or use another path.")
