"""Beside other people's libraries."""
