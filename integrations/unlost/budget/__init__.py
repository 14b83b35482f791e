"""One budget for the whole prompt, and how the plugins share it."""
