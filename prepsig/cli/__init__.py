"""The commands ``prepsig-bids`` and ``prepsig``."""
