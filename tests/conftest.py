"""Fixtures for every test: a cache of its own, and the targets."""

import pytest

pytest.register_assert_rewrite("checks")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["numpy", "c"])
def target(request):
    return request.param
