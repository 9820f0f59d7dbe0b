"""Access to the rows of X, whether they are in memory, on disk or in a Dask collection.

A `RowSource` applies a function to each block of rows. Only `dask_source` and `frame_source`
import Dask, and they are imported only for a Dask collection.
"""
