"""One client for each outside API."""
