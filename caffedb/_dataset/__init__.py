"""A dataset joins records with what they mean: their schema, their colours and their targets."""
