"""swarm beside LangGraph, DBOS and a floor. Start with `python -m benchmarks --help`."""
