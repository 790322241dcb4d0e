from released.stored import place, untouched  # noqa: F401
