from tests.support import Server


class Program(Server):
    """Any command, run in `folder`, that answers as our server does on `port`."""

    def run(self, *command, folder):
        self._command = ["env", "-C", folder, *command]
        return self
