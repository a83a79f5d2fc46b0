"""What only Relax has."""
