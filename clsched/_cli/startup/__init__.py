"""`--children` puts this folder on `PYTHONPATH`."""
