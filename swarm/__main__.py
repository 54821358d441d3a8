"""`python -m swarm`."""

from swarm._cli import main

if __name__ == "__main__":
    main()
