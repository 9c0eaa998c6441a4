"""Writes the pages of docs/reference/ that the code can give. Run `python -m scripts.reference`."""
