"""The conversion engine, free of Beam: start, survey, encode, bad rows and user code."""
