"""How much of each large sweep of faults is run. TFSHARD_TEST_SWEEPS=whole runs all of it."""

import os

IS_WHOLE = os.environ.get("TFSHARD_TEST_SWEEPS") == "whole"


def stride(every):
    """Returns the step from one struck operation to the next."""
    return 1 if IS_WHOLE else every
