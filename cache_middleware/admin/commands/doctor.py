"""`celery cache doctor`."""

import click

from cache_middleware.admin.commands import output
from cache_middleware.admin.commands.checkups import Finding, examine
from cache_middleware.admin.commands.options import app_cache, json_option
from cache_middleware.admin.formats import printable, sentence

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, max=600, min_open=True),
    default=1.0,
    help="Seconds to wait for the workers' replies.",
)
@json_option
def doctor(timeout: float, as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong."""
    findings = []
    for finding in examine(app_cache(), timeout):
        findings.append(finding)
        if not as_json:
            _print(finding)
    if as_json:
        output.print_json([finding._asdict() for finding in findings])
    if any(finding.status == "problem" for finding in findings):
        raise click.exceptions.Exit(1)


def _print(finding: Finding) -> None:
    celery = click.get_current_context().obj
    status = celery.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
    celery.echo(f"{status} {finding.check:9} {printable(finding.detail)}.")
    if finding.fix:
        output.say(f"{'':18} Fix: {sentence(finding.fix)}")
