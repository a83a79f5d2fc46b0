"""TOPI: Relay's operators, applied to tensor expressions with `te.call`."""
