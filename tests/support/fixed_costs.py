"""Spares a process that runs many small jobs the costs that show nothing about them."""

import gc
import os

import objsize


def lower_fixed_costs():
    # Beam weighs each side input with objsize, which first lists the globals of every loaded
    # module. With TensorFlow loaded, that is a third of a small job's time.
    objsize.default_settings.exclude_modules_globals = False
    # The libraries are a million objects that never become garbage.
    gc.set_threshold(50_000)
    # No test cuts the power, so a sync only waits for all else that writes to the disk.
    os.fsync = lambda descriptor: None
    # The threads that NumPy's BLAS starts spin for a while, in each subprocess that imports it.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
