"""Run a Markdown page's Python blocks as one module, beside a real worker if it queues tasks."""

import ast
import os
import re
import subprocess
import sys
from contextlib import ExitStack

from worker.local import Process, wait_until

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
LOCAL_SERVER = re.compile(r"redis://localhost(:6379)?")
QUEUES_A_TASK = re.compile(r"\.(delay|apply_async|send_task)\(|\b(chain|chord|group)\(")
FILE_NAME = re.compile(r"\A# (\w+)\.py")
SET_UP_CALL = re.compile(r"app\.(conf|config_from_object)|TaskCache\(")


def python_blocks(page):
    return [
        re.sub(rf"(?m)^{indent}", "", block) for indent, block in BLOCK.findall(page.read_text())
    ]


def names_in(node, context):
    names = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, context)}


def for_both(source):
    """One module for the worker and the caller, whose calls only the caller makes.

    With different code they would have different versions.
    """
    kept, callers_names = ["import sys"], set()
    for statement in ast.parse(source).body:
        match statement:
            case ast.FunctionDef(name=name, decorator_list=decorators):
                keep = True
                if any("task" in ast.unparse(decorator) for decorator in decorators):
                    callers_names.add(name)
            case ast.Import() | ast.ImportFrom() | ast.ClassDef():
                keep = True
            case ast.Assign() | ast.AnnAssign():
                keep = not names_in(statement, ast.Load) & callers_names
            case _:
                keep = bool(SET_UP_CALL.match(ast.unparse(statement)))
        if keep:
            kept.append(ast.unparse(statement))
        else:
            callers_names |= names_in(statement, ast.Store)
            guard = ast.parse("sys.argv[0] == '-c'", mode="eval").body
            kept.append(ast.unparse(ast.If(guard, [statement], [])))
    return "\n".join(kept)


def run_blocks(blocks, server, folder, *, python=sys.executable, env=None):
    """Return what the blocks print. With a first line such as `# agents.py`, they are a script."""
    source = LOCAL_SERVER.sub(server.url.removesuffix("/0"), "\n".join(blocks))
    module = named[1] if (named := FILE_NAME.match(source)) else "example"
    env = dict(env or {})
    arguments = [f"{module}.py"] if named else ["-c", f"import {module}"]
    assert named or "__main__" not in source, "A script starts with its name, as in `# app.py`."

    def save(role, text):
        (folder / role).mkdir()
        (folder / role / f"{module}.py").write_text(text)
        return folder / role

    with ExitStack() as stack:
        worker = None
        if QUEUES_A_TASK.search(source) and "Celery(" in source:
            options = ["--concurrency=2", "--loglevel=INFO", "--without-mingle"]
            command = [python, "-m", "celery", "-A", f"{module}:app", "worker", *options]
            source = source if named else for_both(source)
            cwd = save("worker", source)
            worker = stack.enter_context(Process(command, env=env, cwd=cwd))
            wait_until(lambda: " ready." in worker.log() or not worker.running, 120)
            assert worker.running, worker.log()
        caller = subprocess.run(
            [python, *arguments],
            cwd=save("caller", source),
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert caller.returncode == 0, f"{caller.stderr}\n{worker.log() if worker else ''}"
        return caller.stdout
