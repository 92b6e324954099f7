"""Order, batches and transforms, over any records that can be read by position."""
