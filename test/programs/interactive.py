"""Types at an interactive bash, which the arguments start, through a terminal."""

import os
import pty
import sys

child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[1], sys.argv[1:])


def say(keys: str, answer: str) -> str:
    os.write(terminal, keys.encode())
    heard = ""
    while answer not in heard:
        heard += os.read(terminal, 4096).decode()
    return heard


assert "job control" not in say("", "# ")
say("(echo $((6 * 7)); exec cat -n)\n", "42")
say("\x1a", "Stopped")
say("fg\n", "cat -n")
say("line\n", "1\tline")
say("\x03", "# ")
say("echo status $?\n", "status 130")
say("exit 5\n", "exit")
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
