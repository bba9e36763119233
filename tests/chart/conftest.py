"""A bare control plane for the chart's tests. No controller runs, so only the API server's own verdicts are seen."""

import asyncio
from collections.abc import Iterator

import pytest

from gpumend.sandbox.control_plane import ControlPlane
from tests.chart.helm import CHART, succeed


@pytest.fixture(scope="module")
def plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    plane = ControlPlane(tmp_path_factory.mktemp("plane"), dra=True)
    try:
        asyncio.run(plane.start(controllers=False))
        succeed(plane.run("kubectl", "create", "namespace", "gpumend"))
        yield plane
    finally:
        plane.stop()


@pytest.fixture(scope="module")
def installed(plane: ControlPlane) -> ControlPlane:
    succeed(plane.run("helm", "install", "gpumend", CHART, "-n", "gpumend"))
    return plane
