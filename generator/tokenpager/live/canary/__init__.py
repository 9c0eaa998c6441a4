"""Did the answers change? Record what a server says to fixed prompts, and compare two recordings."""

from tokenpager.live.canary.causes import CAUSES
from tokenpager.live.canary.comparison import Verdict, compare
from tokenpager.live.canary.recorder import Request, record
from tokenpager.live.canary.recording import Recording, Suite, load, save

__all__ = ["CAUSES", "Recording", "Request", "Suite", "Verdict", "compare", "load", "record", "save"]
