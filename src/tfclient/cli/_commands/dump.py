"""`dump`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from tfclient.cli import _reports
from tfclient.cli._display import Activity, json_option, say, show, show_json
from tfclient.cli._exits import Exit, complain
from tfclient.errors import FailedPrecondition, NoHealthData


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@_reports.filter_options
@json_option
@click.pass_context
def dump(ctx: click.Context, /, folder: Path, as_json: bool, **filters: Any) -> None:
    """Summarise a tfdbg2 dump, with its first bad value.

    The exit code is 4 if it holds a NaN or an infinity, and 5 if it has no health data.
    """
    from tfclient.debug import NumericsReport, read_dump

    report, failure = NumericsReport(), None
    with Activity() as activity:
        activity.begin("Reading the dump")
        opened = read_dump(folder)
        summary = dataclasses.asdict(opened.summary())
        try:
            report = opened.check_numerics(**filters)
        except FailedPrecondition as error:
            failure = error

    if as_json:
        devices = [{"name": each.device_name, "id": each.device_id} for each in opened.devices]
        problem = {"error": failure and failure.message}
        show_json(
            {"devices": devices, "summary": summary, **_reports.numerics_json(report), **problem}
        )
    else:
        _show_summary(summary, [each.device_name for each in opened.devices])
        if failure is None:
            show("")
            _reports.show_numerics(report)
    if later := opened.later_dumps:
        say(f"This is the first of {len(later) + 1} dumps; the latest is {str(later[-1])!r}.")
    if failure is not None:
        complain(failure)
        # Otherwise it holds bad values, and only their origin is missing.
        ctx.exit(Exit.NO_HEALTH_DATA if isinstance(failure, NoHealthData) else Exit.BAD_VALUE)
    if report.findings:
        ctx.exit(Exit.BAD_VALUE)


def _show_summary(summary: dict[str, Any], devices: list[str]) -> None:
    counts = "graphs", "ops", "executions", "traces"
    lines = {
        "TensorFlow": [summary["tensorflow_version"] or "unknown"],
        "Hosts": summary["hosts"],
        "Devices": devices,
        "Modes": summary["modes"],
        **{name.title(): [f"{summary[name]:,}"] for name in counts},
    }
    for label, values in lines.items():
        for index, value in enumerate(values or ["none"]):
            show(f"{'' if index else label:<11} {value}")
