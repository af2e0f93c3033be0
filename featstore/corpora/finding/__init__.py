"""From the paths that a user gives to the files of each split."""
