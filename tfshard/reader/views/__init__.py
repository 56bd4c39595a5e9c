"""Views: records that are chosen from other records, and have no files of their own."""
