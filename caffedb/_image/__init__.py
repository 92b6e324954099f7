"""Image files to pixels and back. Pixels here are OpenCV's: HW, or HWC in BGR order."""
