"""Files, threads, options and wording: what knows nothing of Caffe."""
