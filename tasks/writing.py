"""A tool that writes. Cached reads and answers that depended on the file go with the write."""

import os
import tempfile
from pathlib import Path, PurePosixPath

from celery import shared_task

from tasks.files import MAX_FILE_BYTES, confine, open_confined, tools_root


@shared_task(invalidates=["path:{path}"])
def write_file(path: str, text: str) -> None:
    """Replace or make a file in a folder that exists. TOOLS_ROOT must be a temporary copy."""
    root, content = tools_root(), text.encode()
    if "TOOLS_ROOT" not in os.environ or Path(tempfile.gettempdir()).resolve() not in root.parents:
        raise PermissionError("write_file writes only if TOOLS_ROOT names a temporary folder.")
    if (name := confine(root, path)) != path:  # reads know the file by this name alone
        raise ValueError(f"Name the file as {name}.")
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"The text is larger than the limit of {MAX_FILE_BYTES} bytes.")
    try:
        with open_confined(root, name, os.O_WRONLY | os.O_CREAT) as file:
            file.truncate()
            file.write(content)
    finally:
        for folder in PurePosixPath(name).parents:
            folder_changed(str(folder))


@shared_task(invalidates=["path:{folder}"])
def folder_changed(folder: str) -> None:
    """Drop the searches of a folder."""
