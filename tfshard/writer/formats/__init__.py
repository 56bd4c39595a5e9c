"""The formats that shards are written in: the ShardFormat interface, and a file for each."""
