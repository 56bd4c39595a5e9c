from support.csv_files import read_csv

__all__ = ["read_csv"]
