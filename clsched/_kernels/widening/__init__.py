"""Makes a copy of a kernel that runs several launches as one."""
