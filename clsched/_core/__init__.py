"""The scheduling decisions. Integers in, integers out: nothing here knows a driver."""
