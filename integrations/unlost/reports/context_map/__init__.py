"""`unlost inspect`: what a conversation holds and what its model saw, read without changing anything."""
