"""The driver: it runs a machine's steps as actors, and stores what the machine asks for before it starts more."""
