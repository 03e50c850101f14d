"""`clsched check`: testing claims against memory, in order or shuffled."""
