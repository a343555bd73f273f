# The command, and the programs that go with it.
