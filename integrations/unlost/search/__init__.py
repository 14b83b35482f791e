"""Finding text on the tape: terms, passages, vectors and ranking."""
