"""What a comparison found, and the ways to show it."""

from .report import Curves, Diagram, Models, Picture, Report, Table

__all__ = ["Curves", "Diagram", "Models", "Picture", "Report", "Table"]
