"""A seeded simulator of whole runs. docs/simulator.md gives the method."""
