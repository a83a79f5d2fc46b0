"""Relay's operators, as translations into `ferrule.ops`. Relax and TOPI share them."""
