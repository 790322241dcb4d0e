"""A plugin that holds a run at the step or the kind of block in $HOLD, until it is told to stop.

So a test can kill a run, or a sweep, without racing its end.
"""

import os
import time

from nlnet.training.callbacks.failures import WatchFailures
from nlnet.training.processes.stopping import stop_request


def hold(watch, trainer, module, *rest, original=WatchFailures.on_train_batch_start):
    place = str(trainer.global_step), module.model.spec.nl
    while os.environ.get("HOLD") in place and not stop_request.received:
        time.sleep(0.01)
    original(watch, trainer, module, *rest)


WatchFailures.on_train_batch_start = hold
