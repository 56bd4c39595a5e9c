"""The Beam options of a local run."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions


class LocalOptions(PipelineOptions):
    """Options that keep their views. Beam asks for dozens, and builds a parser for each new one.

    All views of some options share their values, so a kept view is as good as a new one.
    """

    def view_as(self, cls: type[PipelineOptions]) -> Any:
        views = self.__dict__.setdefault("_views", {})  # setattr takes only the names of options
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state without the views, since a copy has values of its own."""
        return {name: value for name, value in super().__getstate__().items() if name != "_views"}
