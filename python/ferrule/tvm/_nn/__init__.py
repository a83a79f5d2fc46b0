"""Relax's module builder, `relax.frontend.nn`."""
