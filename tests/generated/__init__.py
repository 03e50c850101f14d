"""Random kernels that try to hide their writes, run on the device and held against the analysis.

    python -m tests.generated --programs 1000

A kernel gets four buffers, and the address of a fifth as an integer. It is wrong to call one of the four never written
if it changed, or to vouch for a kernel that changed the fifth.
"""
