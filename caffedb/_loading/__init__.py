"""Turn records into batches: order, decode and transform them."""
