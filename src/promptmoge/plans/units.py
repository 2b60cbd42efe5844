"""Lengths and areas as a drawing states them."""

from typing import Literal

Units = Literal["metres", "feet"]
FOOT = 0.3048  # metres


def length_text(metres: float, units: Units) -> str:
    """To a centimetre or half an inch, which is about what a scan can tell."""
    if units == "metres":
        return f"{metres:.2f} m"
    feet, half_inches = divmod(round(metres / FOOT * 24), 24)
    inches, half = divmod(half_inches, 2)
    return f"{feet}'-{inches}{'½' if half else ''}\""


def area_text(square_metres: float, units: Units) -> str:
    return f"{square_metres:.1f} m²" if units == "metres" else f"{square_metres / FOOT**2:.0f} ft²"
