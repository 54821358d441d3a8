"""Definitions and the codec: what an app is made of, and how its values are stored."""
