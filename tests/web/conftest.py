import httpx
import pytest

from swarm import Runtime
from swarm.web import api
from tests.web.newsroom import app


@pytest.fixture
async def runtime(tmp_path):
    async with Runtime(app, home=tmp_path / "home", adopt=True) as runtime:
        yield runtime


@pytest.fixture
def client_of():
    def client(asgi, base="http://desk.test", **options):
        return httpx.AsyncClient(transport=httpx.ASGITransport(asgi), base_url=base, trust_env=False, **options)

    return client


@pytest.fixture
async def http(runtime, client_of):
    async with client_of(api(runtime, auth="secret"), headers={"Authorization": "Bearer secret"}) as http:
        yield http
