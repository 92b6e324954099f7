"""Image files to pixels and back. OpenCV decodes, because it gives Caffe's pixels."""
