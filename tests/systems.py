"""What some systems lack, as marks for the tests that need it, and a real Ctrl-C on each."""

import os
import signal
import subprocess
import sys

import pytest

WINDOWS = sys.platform == "win32"
HAS_LINKS = not WINDOWS


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


def with_slashes(message):
    """Messages write paths as the system does."""
    return message.replace(os.sep, "/")


needs_links = not_on_windows("making a link takes a privilege on Windows")
needs_fifo = not_on_windows("Windows has no pipes among its files")
needs_shell = not_on_windows("runs a shell script")
needs_process_groups = not_on_windows("signals a process group")
needs_two_devices = not_on_windows("on Windows a run has one device")
needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
needs_byte_names = pytest.mark.skipif(sys.platform != "linux", reason="names must be Unicode here")

_PRESS_IN_CONSOLE_OF = """
import ctypes, sys
system = ctypes.windll.kernel32
system.FreeConsole()
assert system.AttachConsole(int(sys.argv[1]))
system.SetConsoleCtrlHandler(None, True)
assert system.GenerateConsoleCtrlEvent(0, 0)
"""
# A background job, such as these tests may be, starts with Ctrl-C ignored.
_NLNET = """
import ctypes, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.platform == "win32":
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
from nlnet.cli.main import main
main()
"""


def start_in_own_terminal(*arguments, **options):
    """Start a command that `press_ctrl_c` can reach, and the tests not."""
    options |= {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"process_group": 0}
    return subprocess.Popen([sys.executable, "-c", _NLNET, *map(str, arguments)], **options)


def press_ctrl_c(process):
    """As from a keyboard, it reaches the command and all of its children."""
    if WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS_IN_CONSOLE_OF, str(process.pid)], check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)
