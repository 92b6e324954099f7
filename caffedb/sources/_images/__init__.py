"""Make a source of users' own image files, with their labels, targets or boxes.

`opening` reads the options, `roots` opens the files, and `source` makes the records. What goes to a
label database comes from `targets`, with `masks` and `pictures` for those in files.
"""
