"""What the other layers talk about: IDs, live objects, access, the spec. Imports nothing else of ours."""
