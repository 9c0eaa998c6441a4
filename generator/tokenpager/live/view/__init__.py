"""`tokenpager view`: draws the Grafana JSON that we ship, from any Prometheus."""
