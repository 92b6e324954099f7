"""These helpers for files, threads and messages know nothing of Caffe."""
