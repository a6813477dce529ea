"""Fill in the kernel entries that were never measured, once or as rows keep arriving."""
