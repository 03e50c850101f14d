"""`clsched report`: shows a saved trace."""

from __future__ import annotations

import argparse

import clsched
from clsched._profile.timeline import save_timeline


def main(options: argparse.Namespace) -> int:
    profile = clsched.load_profile(options.trace)
    print(profile.summary())
    if options.html:
        save_timeline(profile, options.html)
        print(f"\ntimeline: {options.html}")
    return 0
