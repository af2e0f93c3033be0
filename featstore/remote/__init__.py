"""Reading a store through its service, with a cache on this machine."""
