"""`celery cache ...`. Every `celery` command imports this, so each of ours is loaded on demand."""

from importlib import import_module
from typing import Any

import click

from cache_middleware.core.errors import CacheError, CacheUnavailableError, RequestError

_EX_UNAVAILABLE = 69  # as Celery's own commands exit when a server is down
_MODULES = {
    "stats": "reading",
    "flights": "reading",
    "waiting": "waiting",
    "matches": "reading",
    "explain": "reading",
    "invalidate": "changing",
    "purge": "changing",
    "forget-user": "changing",
    "quota": "changing",
    "sweep": "changing",
    "disable": "changing",
    "enable": "changing",
    "warm": "warm",
    "calibrate": "calibrate",
    "doctor": "doctor",
    "flower": "..flower.command",  # it lives with the page, which is built on this package
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f".{_MODULES[cmd_name]}", __name__)
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CacheUnavailableError as error:
            click.echo(f"Error: {error.advice}", err=True)
            ctx.exit(_EX_UNAVAILABLE)
        except RequestError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(click.UsageError.exit_code)
        except CacheError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
def cache() -> None:
    """Watch and operate the task cache."""
