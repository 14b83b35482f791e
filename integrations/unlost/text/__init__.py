"""Reads text: its Markdown blocks, sentences, words and stems. All that cuts or quotes text finds its places here."""
