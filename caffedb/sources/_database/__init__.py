"""An existing database as a source."""
