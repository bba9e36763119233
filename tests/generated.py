"""Files that are made from the code. `make generate` rewrites them, and a test fails when one is stale."""

from pathlib import Path

from gpumend.api import crds
from tests.chart import generated as chart
from tests.docs import reference
from tests.observe import dashboard
from tests.plan import real_faults

ROOT = Path(__file__).parent.parent


def expected():
    folders = ("crds", "charts/gpumend/crds")
    return {
        **{ROOT / folder / name: text for name, text in crds.files().items() for folder in folders},
        **{ROOT / "docs/reference" / name: text for name, text in reference.pages().items()},
        ROOT / "operator/gpumend/plan/agent_faults.py": real_faults.whole_node_module(),
        ROOT / "charts/gpumend/values.yaml": chart.values(),
        ROOT / "charts/gpumend/values.schema.json": chart.schema(),
        ROOT / "charts/gpumend/files/dashboard.json": dashboard.text(),
    }


if __name__ == "__main__":
    for path, text in expected().items():
        path.write_text(text)
