"""Learns from a task's own answers which requests may share one.

examples.py proposes an answer, model.py says how likely it is to be wrong, and learner.py decides.
Those three do no I/O: replay.py runs them on a file, and shared.py on Redis.
"""
