"""What the agents know of the process that they run in."""

from tests.simulator.agents import Killed


class Process:
    lag = 0  # commits that may be under way when a step ends
    is_whole = False  # with the real driver, which nests calls and honours their declared worst case

    def __init__(self, world, app):
        self.world, self.app = world, app
        self.plan, self.rng, self.now, self.surprises = world.plan, world.rng, world.now, world.surprises
        self.name = f"process-{len(world.notes)}"
        self.alive = True
        world.note(f"{self.name} starts, with version {app.version}")
        world.disk.living.add(self.name)

    @property
    def witness(self):
        return self.world.witness

    def check(self):
        if not self.alive:
            raise Killed

    def point(self, name):
        """A place where it may be killed."""
        if self.alive and self.world.kills_at(name):
            self.exit()

    def remember(self, entries):
        """It stands in for the knowledge, which tells a repeated entry by its id."""
        if self.alive:
            self.world.knowledge.update({entry.id: (entry.run, entry.text) for entry in entries})

    def exit(self):
        self.alive = False
        self.world.disk.living.discard(self.name)
