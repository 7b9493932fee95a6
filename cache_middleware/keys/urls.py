"""Django's routes, which decide the links that a task makes."""

from cache_middleware.keys.modules import Module, Project


def url_modules(project: Project, root: str) -> list[Module]:
    """The root of the URLs and those that it includes, but not their views."""
    found = [*project.along(root)[-1:]]
    for module in found:
        named = (project.along(text) for text in module.summary.strings if "urls" in text)
        for each in {*module.imported, *(chain[-1] for chain in named if chain)}:
            if "urls" in each.name and not each.releases and each not in found:
                found.append(each)
    return found
