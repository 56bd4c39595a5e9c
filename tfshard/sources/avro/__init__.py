"""Avro object container files as a Source."""
