"""`clsched report`: shows a saved trace."""

from __future__ import annotations

import argparse

import clsched


def main(options: argparse.Namespace) -> int:
    profile = clsched.load_profile(options.trace)
    print(profile.summary())
    if options.html:
        profile._save_timeline(options.html)
        print(f"\ntimeline: {options.html}")
    return 0
