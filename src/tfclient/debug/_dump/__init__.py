"""Reading and writing the files of a tfdbg2 dump."""
