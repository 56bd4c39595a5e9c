"""Sends tfshard along with a pipeline whose workers are elsewhere."""

import os
from pathlib import Path
from typing import Any, Literal

import apache_beam as beam
from apache_beam.options import pipeline_options as views

_ARM_MACHINES = ("t2a-", "c4a-", "n4a-")  # Compute Engine's; all others are x86-64


def workers_of(options: Any, runner: Any) -> Literal["here", "dataflow", "docker", "external"]:
    """Returns where a pipeline's Python runs: in this installation, or what starts it elsewhere."""
    kinds = {kind.__name__ for kind in type(runner).__mro__}
    if "DataflowRunner" in kinds:
        return "dataflow"
    if "PortableRunner" not in kinds:
        return "here"
    if environment := options.view_as(views.PortableOptions).environment_type:
        if environment in ("EXTERNAL", "PROCESS"):
            return "external"
        return "docker" if environment == "DOCKER" else "here"
    flink = options.view_as(views.FlinkRunnerOptions).flink_master
    spark = options.view_as(views.SparkRunnerOptions).spark_master_url
    embedded = (
        "PrismRunner" in kinds
        or ("FlinkRunner" in kinds and flink in ("[local]", "[auto]"))
        or ("SparkRunner" in kinds and spark.startswith("local"))
    )
    return "here" if embedded else "docker"


def ship_package(pipeline: beam.Pipeline) -> None:
    """Adds tfshard to the pipeline's extra packages, unless its workers have it already."""
    options = pipeline.options
    workers, setup = workers_of(options, pipeline.runner), options.view_as(views.SetupOptions)
    if workers == "here" or setup.sdk_location == "container":
        return
    others = list(setup.extra_packages or ())
    if any(os.path.basename(package).startswith("tfshard-") for package in others):
        return
    from tfshard.transforms.worker_package import write_package

    worker = options.view_as(views.WorkerOptions)
    machine = None  # only Dataflow tells what its workers are
    if workers == "dataflow":
        machine = "aarch64" if (worker.machine_type or "").startswith(_ARM_MACHINES) else "x86_64"
    portable = options.view_as(views.PortableOptions)
    # The versions in an image of the user's own are their choice, and it may not reach PyPI.
    own_image = (
        worker.sdk_container_image or portable.environment_config or portable.environment_options
    )
    # Beam removes this folder once the job is submitted.
    package = write_package(Path(pipeline.local_tempdir), machine, pinned=not own_image)
    # First, because the user's packages may depend on it.
    setup.extra_packages = [str(package), *others]
