"""Keeps what is read from a remote store on a local disk, for all processes of a machine.

fsspec's caches have no size limit, no checksums and no locks between processes. diskcache has only
a soft limit and no checksums, and unpickles what it finds. So neither is used.
"""
