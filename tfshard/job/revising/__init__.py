"""Jobs that replace some of a dataset's shards and read no input: delete and compact."""
