"""The ways to store a layer. Kept apart so that `--help` lists them without loading NumPy."""

FORMATS = ("hdf5", "zarr")
DTYPES = ("auto", "float32")
DEFAULT_DTYPE = "auto"
