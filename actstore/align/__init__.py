"""Word and phone times for each utterance."""
