"""Reading a service or a bucket: retries, and a cache on this machine."""
