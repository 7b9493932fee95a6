"""Policies, the call context, outcomes, errors and the codec. It does no I/O."""
