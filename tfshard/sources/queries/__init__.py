"""Databases and warehouses, whose rows are fetched from a server and can be read only once."""
