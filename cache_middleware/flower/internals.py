"""Every use of a name that Flower does not document. Flower has no interface for plugins."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
from flower import command, urls
from flower.api import BaseApiHandler
from flower.app import Flower
from flower.views import BaseHandler
from flower.views.monitor import Metrics
from tornado.routing import URLSpec
from tornado.template import Loader, Template

__all__ = ["BaseApiHandler", "BaseHandler", "Metrics", "extend", "run", "settings"]

settings: dict[str, Any] = urls.settings
_TEMPLATES = Path(__file__).parent / "templates"


class _Templates(Loader):
    """Flower's templates and ours, with one more link in its navigation bar."""

    def _create_template(self, name: str) -> Template:
        path = _TEMPLATES / name if (_TEMPLATES / name).is_file() else Path(self.root, name)
        source = path.read_text(encoding="utf-8")
        if name == "navbar.html":
            source = source.replace("</ul>", "{% include 'cache_link.html' %}</ul>", 1)
        return Template(source, name=name, loader=self)


def extend(routes: Sequence[URLSpec], on_start: Callable[[Flower], None]) -> None:
    """Must run before Flower builds its application. Only the first call counts."""
    if isinstance(settings.get("template_loader"), _Templates):
        return
    settings["template_loader"] = _Templates(settings["template_path"])
    urls.handlers[:0] = routes
    start = Flower.start

    @wraps(start)
    def start_with_cache(flower: Flower) -> None:
        flower.io_loop.add_callback(on_start, flower)
        start(flower)

    Flower.start = start_with_cache


def run(celery: click.Context, options: Sequence[str]) -> None:
    """As `celery flower` does, without handling the app's preload options a second time."""
    inspect.unwrap(command.flower.callback)(click.Context(command.flower, celery), options)
