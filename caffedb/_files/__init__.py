"""Where the bytes are. A container lists names, reads or streams one, and has a version."""
