"""Finds the `caravan` program that belongs to this package."""

from pathlib import Path


def program() -> Path:
    return Path(__file__).parents[2] / "build/bin/caravan"
