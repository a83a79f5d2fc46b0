"""What only Relay has."""
