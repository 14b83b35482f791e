"""`unlost replay`: plays recorded conversations through unlost, and compares the prompts with plain trimming."""
