"""What hosted models accept, how they count, and what they charge."""
