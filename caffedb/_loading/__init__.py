"""From a view of records to batches: their order, their decoding and their transform."""
