"""Cases: a network, its data and its training, as read from and written to TOML files."""

from pathlib import Path

EXAMPLES = Path(__file__).parent / "examples"


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))
