"""Describes what a record holds, and decides that from input columns or from records."""

from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.tensors import Tensor

__all__ = ["Feature", "Schema", "Tensor"]
