"""Questions about the past, answered from the raw series in a Prometheus."""
