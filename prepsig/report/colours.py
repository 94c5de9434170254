"""Okabe and Ito's colours, which colour-blind readers can tell apart."""

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = (
    "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
)  # fmt: skip
