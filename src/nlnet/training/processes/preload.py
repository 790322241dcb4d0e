"""What the fork server does once, so that no job of a sweep spends seconds on it."""

import gc
from importlib import import_module

gc.disable()  # imports make many objects and little garbage
import_module("nlnet.training.train")
import_module("torch._dynamo")  # which any optimiser loads
gc.freeze()  # or a child's collections would visit, and so copy, all of the server's memory
gc.enable()
