"""Read what files say about images: their labels, their classes and their splits."""
