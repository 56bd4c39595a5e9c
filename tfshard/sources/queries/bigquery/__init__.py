"""Reads the tables, views and queries of BigQuery, through its Storage Read API."""
