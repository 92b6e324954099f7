"""Turn image files into pixels and back. Pixels here are OpenCV's: HW, or HWC in BGR order."""
