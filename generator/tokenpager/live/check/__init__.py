"""Which signals, panels and alerts work on a running server, a saved scrape or a Prometheus, and why not."""

from tokenpager.live.check.contract import Contract, check_contract, metrics_off
from tokenpager.live.check.sources.server import ask_version

__all__ = ["Contract", "ask_version", "check_contract", "metrics_off"]
