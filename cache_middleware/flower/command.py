"""`celery cache flower`."""

from importlib.util import find_spec

import click


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--tenant-metrics", is_flag=True, help="Name tenants on /metrics, which is public.")
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def flower(ctx: click.Context, tenant_metrics: bool, flower_options: tuple[str, ...]) -> None:
    """Start Flower with the Cache tab. It takes all of Flower's options."""
    if find_spec("flower") is None:
        raise click.ClickException("Flower is missing: install celery-cache-middleware[flower]")
    from cache_middleware.flower import install, internals

    install(tenant_metrics=tenant_metrics)
    internals.run(ctx.find_root(), flower_options)
