"""Every test that takes `env` runs against each kind of environment."""

import pytest

from angelia.environments.local import LocalEnvironment

KINDS = {"local": LocalEnvironment}


@pytest.fixture(params=KINDS)
def make_env(request):
    return KINDS[request.param]


@pytest.fixture
async def env(make_env):
    environment = make_env()
    yield environment
    await environment.close()


@pytest.fixture
def folder(tmp_path):
    """An empty folder inside the environment."""
    return str(tmp_path.resolve())
