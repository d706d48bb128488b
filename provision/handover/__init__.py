"""From live objects to files on disk: who owns what, where it goes, and writing it safely."""
