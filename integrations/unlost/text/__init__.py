"""Splits text into Markdown blocks, sentences, words and stems. All code that cuts or quotes text uses these."""
