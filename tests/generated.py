"""Files that are made from the code. `make generate` rewrites them, and a test fails when one is stale."""

from pathlib import Path

from gpumend.api import crds

ROOT = Path(__file__).parent.parent


def expected():
    return {
        ROOT / folder / name: text for name, text in crds.files().items() for folder in ("crds", "charts/gpumend/crds")
    }


if __name__ == "__main__":
    for path, text in expected().items():
        path.write_text(text)
