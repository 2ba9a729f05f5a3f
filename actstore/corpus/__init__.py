"""Corpora, in the layouts that researchers have them."""
