"""From long recordings to a corpus: find the pauses, hear the words, match the text, and cut."""
