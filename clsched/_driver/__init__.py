"""The only place that knows pyopencl's private names, and what drivers need."""
