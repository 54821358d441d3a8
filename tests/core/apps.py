"""Small apps that several tests share."""

from swarm import Results, Runtime, Start, Swarm


def fan_out(worker, pace="lockstep", assign=None, limits=None, **options):
    """An app whose input is a list of tasks for `worker`, and whose result is their `Results`."""
    app = Swarm("test", pace=pace, limits=limits)
    app.agent(**{"backoff": 0} | options)(worker)

    @app.supervisor()
    async def lead(step, message: Start[list] | Results):
        if isinstance(message, Start):
            step.assign(worker, message.input, **(assign or {}))
        else:
            step.finish(message)

    return app


def alone(supervisor, pace="lockstep", limits=None, **options):
    app = Swarm("test", pace=pace, limits=limits)
    app.supervisor(**{"backoff": 0} | options)(supervisor)
    return app


async def outcome(app, input=None, home=None):
    """The run's full state, once it has stopped."""
    async with Runtime(app, home=home) as runtime:
        run = await runtime.start(input, id="run")
        await run.wait()
        return await runtime.inspect("run", full=True)
