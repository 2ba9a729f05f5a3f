"""The Zarr store. docs/format.md describes what is on disk."""
