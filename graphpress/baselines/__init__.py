"""The other search methods, one file each."""
