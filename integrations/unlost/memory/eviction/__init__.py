"""Takes old turns out of the prompt, and stores what will stand for them."""
