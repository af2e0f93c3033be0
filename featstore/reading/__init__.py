"""Reading a store: open entries, selections, Dask arrays and datasets."""
