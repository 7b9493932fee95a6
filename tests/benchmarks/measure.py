"""Interleaved rounds, and ratios with their spread."""

import time
from statistics import median

OURS = "ours"


def seconds_each(call, count):
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count


def interleave(contenders, rounds):
    """Each contender's result in each round. The order rotates, so that drift favours nobody."""
    names, results = list(contenders), {name: [] for name in contenders}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name].append(contenders[name]())
    return results


def race(calls, rounds=15, slice_seconds=0.1):
    """Seconds for one call of each contender, in rounds of about equal length."""
    counts = {}
    for name, call in calls.items():
        call()
        counts[name] = max(1, round(slice_seconds / seconds_each(call, 3)))
    timers = {name: lambda name=name: seconds_each(calls[name], counts[name]) for name in calls}
    return interleave(timers, rounds)


def speedup(ours, theirs):
    """The median of the rounds' ratios, then the 10th and the 90th percentile."""
    ratios = sorted(their / our for our, their in zip(ours, theirs, strict=True))
    return median(ratios), percentile(ratios, 10), percentile(ratios, 90)


def percentile(ordered, rank):
    return ordered[round((len(ordered) - 1) * rank / 100)]


def show_time(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def show_speedup(ours, theirs):
    return "{:.2f}x ({:.2f} to {:.2f})".format(*speedup(ours, theirs))


def report(title, times):
    """Print each contender's median time, and how many times faster we were."""
    print(f"\n{title}")
    for name, seconds in times.items():
        ratio = "" if name == OURS or OURS not in times else show_speedup(times[OURS], seconds)
        print(f"  {name:18}{show_time(median(seconds)):>11}   {ratio}", flush=True)
    return {title: times}
