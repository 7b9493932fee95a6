"""The arguments and options that several commands take."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import click

from cache_middleware.admin.actions import task_cache_of
from cache_middleware.admin.commands.output import print_json
from cache_middleware.admin.formats import parse_size
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import RequestError
from cache_middleware.store.keyspace import GLOBAL_ID

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT = "default"


json_option = click.option("--json", "as_json", is_flag=True, is_eager=True, help="Print JSON.")


def app_cache() -> TaskCache:
    """The TaskCache of the app that -A names, with its tasks imported."""
    cache = task_cache_of(click.get_current_context().obj.app)
    cache.app.loader.import_default_modules()
    return cache


def reporting(print_text: Callable[[Any], None]) -> Callable[[Callable[..., Any]], Any]:
    """The command takes the app's TaskCache and returns a report, printed as text or as JSON."""

    def decorate(command: Callable[..., Any]) -> Any:
        @json_option
        @wraps(command)
        def run(as_json: bool, **options: Any) -> None:
            (print_json if as_json else print_text)(command(app_cache(), **options))

        return run

    return decorate


def tenant_options(command: Callable[..., Any]) -> Any:
    """The command gets `tenant` and `tenant_id`. The global entries have an id too."""
    by_id = "A tenant by the id that `stats --json` shows, for names that are hard to type."

    @click.option("-t", "--tenant", metavar="NAME", help="The tenant.")
    @click.option("--tenant-id", metavar="ID", help=by_id)
    @click.option("--global", "is_global", is_flag=True, help='The entries with scope="global".')
    @wraps(command)
    def run(is_global: bool, tenant: str | None, tenant_id: str | None, **options: Any) -> None:
        if is_global and (tenant, tenant_id) != (None, None):
            raise click.UsageError("give a tenant or --global, not both")
        command(tenant=tenant, tenant_id=GLOBAL_ID if is_global else tenant_id, **options)

    return run


def tenant_argument(command: Callable[..., Any]) -> Any:
    """The tenant may also be given without `--tenant`."""

    @click.argument("name", metavar="[TENANT]", required=False)
    @tenant_options
    @wraps(command)
    def run(name: str | None, tenant: str | None, **options: Any) -> None:
        if name is not None and tenant is not None:
            raise click.UsageError("name one tenant")
        command(tenant=tenant if name is None else name, **options)

    return run


def call_options(command: Command) -> Command:
    """As `celery call` takes them."""
    args = click.option(
        "-a", "--args", callback=_json, metavar="JSON", help="Such as '[\"text\", 2]'."
    )
    kwargs = click.option(
        "-k", "--kwargs", callback=_json, metavar="JSON", help="Such as '{\"n\": 2}'."
    )
    return args(kwargs(command))


def _json(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f'{error}. JSON puts text in straight quotes: "text"') from None
    kind, name = (list, "array") if param.name == "args" else (dict, "object")
    if not isinstance(value, kind):
        raise click.BadParameter(f"it must be a JSON {name}")
    return value


def size_or_default(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text in (None, DEFAULT):
        return text
    try:
        return parse_size(text or "")
    except RequestError as error:
        raise click.BadParameter(f"{error}, or say default") from None


def count_or_default(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    return text if text in (None, DEFAULT) else click.IntRange(min=0)(text, param, ctx)
