"""Users' own image files as a source, with their labels, masks or boxes."""
