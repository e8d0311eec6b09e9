"""Turns the raw samples of a node into rates, totals and a digest."""
