"""The clients for a catalogue file's `api.dialect`."""

from collections.abc import Mapping

from tokenpager.clients.ollama import Ollama
from tokenpager.clients.openai import OpenAI

DIALECTS: Mapping[str, type[OpenAI]] = {"openai": OpenAI, "ollama": Ollama}
