import contextlib
@contextlib.asynccontextmanager
async def show_progress(cli, runtime, id):
    yield
