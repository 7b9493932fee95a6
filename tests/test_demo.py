import base64
import os
import re
import signal
import sys
import urllib.request

import psutil

from worker.demo.workload import AGENTS_BY_TENANT, TOPICS, rounds
from worker.local import LOOPBACK, Process, wait_until

COLUMNS = ["calls", "runs", "shared", "hits", "semantic_hits", "refused"]


def demo(*arguments):
    return Process([sys.executable, "-m", "worker.demo", *arguments], env={"COLUMNS": "80"})


def table_row(output, label):
    figures = re.search(rf"{label}((?: +\d+){{6}}) +([\d.]+) s", output)
    assert figures, output
    return dict(zip(COLUMNS, map(int, figures[1].split()), strict=True), saved=float(figures[2]))


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_prints_what_each_layer_saved_and_leaves_nothing_running():
    with demo() as process:
        started = set()
        wait_until(lambda: started.update(process.children()) or not process.running, 300)
        assert process.wait() == 0, process.log()
        assert len(started) > 5
        wait_until(lambda: not survivors(started))
        output = process.log()

    assert "stand-in" in output
    assert "Traceback" not in output
    streamed = re.findall(r"(?m)You asked: Who is the leader\?  \((\w+)\)$", output)
    assert sorted(streamed) == ["hit", "miss", "shared"]
    outcomes = re.findall(r"(?m)^  (?:agent on|read) \S+ +(\w+)$", output)
    assert outcomes == [*["miss"] * 4, *["hit"] * 4, "miss", "hit", "miss", "hit"]
    calls = [call for each_round in rounds().values() for call in each_round]
    total = table_row(output, "Total")
    assert total["calls"] == len(calls)
    assert total["runs"] + total["shared"] + total["hits"] + total["semantic_hits"] == len(calls)
    # A file that changes meanwhile is rightly read again, so only `ask` has an exact count.
    assert total["runs"] < len(calls) / 2
    for tenant, agents in AGENTS_BY_TENANT.items():
        ask = table_row(output, f"{tenant} +ask")
        assert ask["runs"] == 2 * len(TOPICS)
        assert ask["shared"] > 0
        assert ask["shared"] + ask["hits"] == agents * len(TOPICS)
        assert ask["semantic_hits"] == ask["refused"] == len(TOPICS)
        assert ask["saved"] >= ask["calls"] - ask["runs"]


def test_keep_serves_flower_on_loopback_until_interrupted():
    with demo("--keep") as process:
        wait_until(lambda: "Ctrl-C" in process.log() or not process.running, 300)
        found = re.search(r"Flower: (\S+)\nUser (\w+), password (\w+)", process.log())
        assert found, process.log()
        url, user, password = found.groups()
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        request = urllib.request.Request(url, headers={"Authorization": f"Basic {login}"})
        with urllib.request.urlopen(request) as page:
            assert page.status == 200

        started = process.children()
        sockets = [each for child in started for each in child.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {LOOPBACK}

        os.kill(process.pid, signal.SIGTERM)
        assert process.wait() == 0
        wait_until(lambda: not survivors(started))
