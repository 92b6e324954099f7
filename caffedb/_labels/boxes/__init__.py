"""What annotations say of boxes, and which labels their classes get."""
