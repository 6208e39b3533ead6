"""Measures what `strop tune` gains and costs."""
