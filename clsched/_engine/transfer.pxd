# From a copy, fill, map or marker to a record.

from clsched._engine.engine cimport Engine

cpdef object transfer(Engine engine, object entry, dict named, object wait_for)
