"""What a comparison found, and the ways to show it."""

from .report import Curves, Diagram, Picture, Report, Table

__all__ = ["Curves", "Diagram", "Picture", "Report", "Table"]
