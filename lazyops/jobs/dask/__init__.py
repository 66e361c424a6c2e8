"""Sessions and registrations on a Dask cluster. Only this folder needs Dask."""
