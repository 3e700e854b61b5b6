"""`run`, `profile` and `check-numerics`."""

from pathlib import Path
from typing import Any

import click

from tfclient._files import check_writable
from tfclient.cli import _reports
from tfclient.cli._display import show_json
from tfclient.cli._exits import Exit, complain
from tfclient.cli._outputs import deliver, save
from tfclient.cli._step_request import StepRequest, step_options
from tfclient.errors import DeadTensor, Error

_PATH = click.Path(path_type=Path, readable=False)


@click.command()
@step_options
@click.option("--durable", is_flag=True, help="Let the step outlive a cut connection.")
def run(durable: bool, **shared: Any) -> None:
    """Run a graph or a SavedModel once.

    MODEL is a .pb or .pbtxt file, or a SavedModel's folder. Without --address, --cluster or
    TF_CONFIG, it runs on a local worker.

    \b
      tfclient run export/ --feed image=batch.npy -o out.npz
      tfclient run graph.pb -a host:2222 --init init --feed 'x=[1, 2]' --fetch y --json
    """
    request = StepRequest(**shared)
    try:
        outputs = request.execute("run", durable=durable)
    except DeadTensor as error:
        if error.outputs:
            deliver(error.outputs, request.output, request.as_json)
        raise
    deliver(outputs, request.output, request.as_json)


@click.command()
@step_options
@click.option("--trace", type=_PATH, metavar="FILE", help="Write a timeline for Perfetto.")
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=0,
    metavar="STEPS",
    help="Run this many steps first, to leave out set-up time.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=15,
    show_default=True,
    metavar="ROWS",
    help="Rows in each table.",
)
def profile(trace: Path | None, warmup: int, top: int, **shared: Any) -> None:
    """Show where one step's time and memory go.

    MODEL, its inputs and its workers are as for `run`.
    """
    request = StepRequest(**shared)
    if trace is not None:
        check_writable(trace)
        if request.output is not None and request.output.resolve() == trace.resolve():
            raise click.UsageError("--trace and --output name the same file")
    result = request.execute("profile", warmup)
    save(result.outputs, request.output)
    try:
        if trace is not None:
            result.write_trace(trace)
    finally:
        if request.as_json:
            show_json(_reports.profile_json(result))
        else:
            _reports.show_profile(result, top)


@click.command("check-numerics")
@step_options
@_reports.filter_options
@click.option("--dump-dir", type=_PATH, metavar="DIR", help="Also write a tfdbg2 dump.")
@click.option("--no-xla", is_flag=True, help="Run compiled functions op by op, to see inside.")
@click.pass_context
def check_numerics(
    ctx: click.Context, /, dump_dir: Path | None, no_xla: bool, **shared: Any
) -> None:
    """Name the op that makes a NaN or an infinity.

    MODEL, its inputs and its workers are as for `run`. The exit code is 4 if one is found.
    """
    filters = {name: shared.pop(name) for name in _reports.FILTERS}
    request, code = StepRequest(**shared), 0
    try:
        report = request.execute("check_numerics", dump_dir=dump_dir, xla=not no_xla, **filters)
    except Error as error:
        if (report := error.report) is None:
            raise
        error.__notes__ = [n for n in getattr(error, "__notes__", ()) if str(report) not in n]
        code = complain(error)
    if report.outputs or not code:
        save(report.outputs, request.output)
    # After a failure, finding nothing is no proof that all was finite.
    if report.findings or not code:
        if request.as_json:
            show_json(_reports.numerics_json(report))
        else:
            _reports.show_numerics(report)
    ctx.exit(Exit.BAD_VALUE if report.findings else code)
