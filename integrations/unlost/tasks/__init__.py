"""Works out which earlier turns a turn belongs with. Consolidation, retrieval and `select="relevant"` all use it.

`turn_features.py` describes one turn, with the word lists of `cues.py` and `subjects.py`. `tracking.py` groups the
turns of one request into a task. `threads.py` groups the turns of a whole conversation by their subjects and speakers.
"""
