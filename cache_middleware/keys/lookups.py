"""Code that is reached through a registry of Python's, Celery's or Django's, and by no import."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cache_middleware.keys.environment import RENDERING
from cache_middleware.keys.modules import Module, Project, globals_of

# The modules, of those reached so far, that have a word as a name or as a string.
_Naming = Callable[[str], set[Module]]


def looked_up(project: Project, modules: set[Module], own: str | None) -> set[Module]:
    """What these modules may find at run time, as far as this process has registered it."""

    def naming(word: str) -> set[Module]:
        return modules.intersection(project.users(word))

    names = {*_in_celery(naming), *_in_django(naming, project, modules)}
    if naming("__subclasses__"):
        names.update(each.__module__ for cls in _classes_in(modules) for each in _subclasses(cls))
    found = (each for name in names for each in project.along(name))
    return {each for each in found if each.is_first_party(own)} - modules


def _in_celery(naming: _Naming) -> Iterator[str]:
    if naming("conf"):
        yield os.environ.get("CELERY_CONFIG_MODULE", "")
    senders = set().union(*map(naming, ["send_task", "signature", "subtask"]))
    # The name may be a constant of a module that the sender imports.
    senders |= {each for sender in senders for each in sender.imported if not each.releases}
    senders |= naming("tasks")
    if senders and (base := getattr(sys.modules.get("celery.app.task"), "Task", None)):
        names = set().union(*(each.summary.strings for each in senders))
        yield from (task.__module__ for task in _subclasses(base) if str(task.name) in names)


def _in_django(naming: _Naming, project: Project, modules: set[Module]) -> Iterator[str]:
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    if apps is None or not apps.ready:
        return
    finds_any = naming("get_model") or naming("get_models")
    user_model = naming("get_user_model") and sys.modules["django.conf"].settings.AUTH_USER_MODEL
    for model in apps.get_models():
        if finds_any or model._meta.label == user_model:
            yield model.__module__
        if project.find(model.__module__) in modules:
            related = (field.related_model for field in model._meta.get_fields())
            yield from (each.__module__ for each in related if isinstance(each, type))
    for signal in globals_of(naming("Signal")):
        if type(signal) is sys.modules["django.dispatch"].Signal:
            held = (receiver[1] for receiver in signal.receivers)
            functions = (each() if isinstance(each, weakref.ref) else each for each in held)
            yield from (getattr(each, "__module__", "") for each in functions)
    for app in apps.get_app_configs() if any(map(naming, RENDERING)) else ():
        if tags := project.find(f"{app.name}.templatetags"):
            yield from (f"{tags.name}.{name}" for name in tags.submodules)


def _classes_in(modules: set[Module]) -> Iterator[type]:
    names = {module.name for module in modules}
    classes = (each for each in globals_of(modules) if issubclass(type(each), type))
    return (each for each in classes if each.__module__ in names)


def _subclasses(cls: type) -> list[Any]:
    found: list[Any] = type.__subclasses__(cls)
    for each in found:
        found += type.__subclasses__(each)
    return found
