"""The images of the monitoring services. Those of engines and the GPU exporter are in their catalogue files."""

PROMETHEUS = "prom/prometheus:v3.15.0"
ALERTMANAGER = "prom/alertmanager:v0.34.1"
GRAFANA = "grafana/grafana:13.2.6"
PYTHON = "python:3.12.12-slim-bookworm"

# The user of Prometheus's and Alertmanager's images, and of the probe's.
NOBODY = "65534:65534"
