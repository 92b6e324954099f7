"""Do the jobs on whole databases that the command line offers."""
