"""`celery cache flower`."""

from importlib.util import find_spec

import click


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def flower(ctx: click.Context, flower_options: tuple[str, ...]) -> None:
    """Start Flower. It takes all of Flower's options."""
    if find_spec("flower") is None:
        raise click.ClickException("Flower is missing: install celery-cache-middleware[flower]")
    from flower.command import flower as run

    ctx.find_root().invoke(run, tornado_argv=flower_options)
