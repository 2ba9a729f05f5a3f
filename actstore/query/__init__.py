"""Questions to stored activations that need no probe, and the ways in and out of a store."""
