"""The working context: the blocks and the notes, which stay in view in every prompt."""
