"""A client of the server, and the sources of frames that the commands feed it."""
