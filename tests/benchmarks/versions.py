"""What the default version costs a process at start-up, on a large generated project."""

import compileall
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.benchmarks.measure import show_time

MODULES, PACKAGES, TASKS = 2000, 50, 200
_BLOCK = '''

class Service{n}:
    """Reads the orders of one account, and prices them."""

    limit = {n}

    def __init__(self, client, region="eu-{n}"):
        self.client, self.region = client, region

    def price(self, orders, currency="EUR"):
        # Cancelled orders cost nothing.
        total = 0
        for order in orders:
            if order["state"] == "cancelled_{n}" or not order.get("lines"):
                continue
            total += sum(line.amount * line.count for line in order["lines"])
        return {{"total": round(total, 2), "currency": currency}}


def load_{n}(client, account, retries=3):
    try:
        reply = client.get(f"accounts/{{account}}/orders", timeout=retries * {n})
    except OSError as error:
        logger.warning("Account %s of batch {n} did not load: %s", account, error)
        return None
    return Service{n}(client, os.getenv("REGION")).price(json.loads(reply.text))
'''
_TIMED = f"""
import ast, importlib, pathlib, sys, time
sys.path.insert(1, {str(Path(__file__).parents[2])!r})  # this checkout, whichever is installed
from cache_middleware.keys.versions import code_version

def timed(action):
    started = time.process_time()
    action()
    print(time.process_time() - started)

names = [f"shop.p{{n % {PACKAGES}}}.m{{n}}" for n in range({MODULES})]
timed(lambda: [importlib.import_module(name) for name in names])
tasks = [sys.modules[name].task for name in reversed(names[-{TASKS}:])]
timed(lambda: code_version(tasks[:1]))
timed(lambda: [code_version([task]) for task in tasks[1:]])
if "parse" in sys.argv:
    timed(lambda: all(ast.dump(ast.parse(p.read_text())) for p in pathlib.Path().rglob("*.py")))
"""
_STEPS = ["importing them", "the first version", f"{TASKS - 1} more tasks", "parsing them instead"]


def versions():
    with tempfile.TemporaryDirectory() as folder:
        lines = _generate(Path(folder, "shop"))
        print(f"\nCPU time for {MODULES:,} modules, {lines:,} lines in all")
        _report("With no cached bytecode", [_run(folder, "parse")])
        compileall.compile_dir(folder, quiet=1)
        _report("With cached bytecode", [_run(folder) for _ in range(3)])
    return {}


def _generate(root):
    """Each module imports the one before it and a few others, so the last reaches them all."""
    chance, lines = random.Random(0), 0
    for package in ["", *(f"p{number}" for number in range(PACKAGES))]:
        (root / package).mkdir()
        (root / package / "__init__.py").touch()
    for number in range(MODULES):
        others = {number - 1, *chance.choices(range(number), k=4)} if number else ()
        source = "import json\nimport logging\nimport os\n\nimport msgpack\n"
        source += "".join(f"from shop.p{each % PACKAGES} import m{each}\n" for each in others)
        source += "\nlogger = logging.getLogger(__name__)\n"
        source += "".join(_BLOCK.format(n=number * 20 + n) for n in range(chance.randint(1, 12)))
        source += "\n\ndef task(account):\n    return account\n"
        (root / f"p{number % PACKAGES}" / f"m{number}.py").write_text(source)
        lines += source.count("\n")
    return lines


def _run(folder, *arguments):
    output = subprocess.check_output([sys.executable, "-B", "-c", _TIMED, *arguments], cwd=folder)
    return [*map(float, output.split())]


def _report(title, runs):
    print(f"  {title}")
    for step, seconds in zip(_STEPS, zip(*runs, strict=True), strict=False):
        print(f"    {step:22}{show_time(median(seconds)):>11}", flush=True)
