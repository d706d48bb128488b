"""A file per command: parse, call, show. SDKs are imported inside the commands, so that --help stays quick."""
