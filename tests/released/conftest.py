from released.stored_0_3_0 import place, untouched  # noqa: F401
