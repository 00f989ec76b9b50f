"""Where files are, on a disk or on S3, and how they are read and written."""
