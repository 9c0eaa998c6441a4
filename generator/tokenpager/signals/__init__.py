"""How a signal is read from its sources: `resolve` has the rules, and `query` writes them as PromQL."""
