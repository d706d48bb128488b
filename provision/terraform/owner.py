"""The kinds of owner that an object can have."""

from enum import Enum, auto


class Owner(Enum):
    STATE = auto()  # of this root
    PENDING_IMPORT = auto()
    DECLARATION = auto()  # a resource block, which is in no state that could be read
    OTHER_STATE = auto()
    GIT = auto()
    CHART = auto()  # or whatever else installs the account
    NOBODY = auto()
    UNKNOWN = auto()
