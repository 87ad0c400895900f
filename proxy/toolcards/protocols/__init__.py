"""Wire formats, a folder each. All of it is pure."""
