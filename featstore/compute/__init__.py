"""The torch and Dask code that encoders and probes share. Nothing else in featstore imports it."""
