"""Reads a dataset into Ray Data. docs/ray.md describes its blocks."""

from tfshard.extras import require

require("ray", "ray")

from tfshard.ray.reading import read  # noqa: E402

__all__ = ["read"]
